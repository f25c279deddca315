"""One set of cells, standardised a block at a time, with a bounded sample of them in memory."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from hgw._discovery.adjustment import Adjustment, Baseline, Depth, dense_columns, place_knots
from hgw._discovery.arrays import Floats, Indices, Mask, Values, winsorised
from hgw._discovery.plan import Plan
from hgw._discovery.reader import Block, Reader
from hgw._execution.pool import ordered_map

FEWEST_CELLS = 10  # for a fit, beyond those that the covariates use up
_TIE = 1e-12  # genes whose correlation is this close to 1 or -1 are duplicates
_DEPTH_DRAWS = 65_521  # a cell takes one of this many normal draws by its row, whatever block it is in


class TooFewCellsError(ValueError):
    """The cells, less what the covariates use up, cannot support a fit."""


def require_cells(n_cells: int) -> None:
    """Raise a `TooFewCellsError` unless this many cells can support a fit."""
    if n_cells < FEWEST_CELLS:
        raise TooFewCellsError(f"CHD needs at least {FEWEST_CELLS} cells, and there are {n_cells}.")


@dataclass(frozen=True)
class _Centred:
    """Takes the baseline from values, and gives the design that explains what the baseline has missed."""

    genes: Indices
    baseline: Baseline
    draws: Floats

    def __call__(self, block: Block) -> tuple[Floats, Floats, Floats]:
        values, covariates = dense_columns(block.values, self.genes), block.covariates
        extremes = np.stack([values.max(axis=0), -values.min(axis=0)])
        if self.baseline.depth is None:
            values -= self.baseline.centres
            return values, self.baseline.parts(covariates)[1], extremes
        strata, depths, information = self.baseline.depth.estimate(block.values, covariates.strata())
        spread, design = self.baseline.parts(covariates, depths, information)
        drawn = depths + self.draws[block.rows % len(self.draws)] * np.sqrt(depths / information)
        values -= self.baseline.centres[strata] * drawn[:, None]
        values /= spread
        return values, design, extremes


@dataclass(frozen=True)
class Standardiser:
    """Turns the values of a block into those that CHD sees."""

    centred: _Centred
    adjustment: Adjustment
    usable: Mask

    def __call__(self, block: Block) -> Floats:
        """Return cells x genes, with zeros for the genes that are not usable."""
        values, design, _ = self.centred(block)
        values -= design @ self.adjustment.coefficients
        values *= self.usable / self.adjustment.scales
        return values


@dataclass(frozen=True)
class Cells:
    """Standardised cells."""

    reader: Reader
    standardiser: Standardiser
    n_spent: int
    """The degrees of freedom that covariates have used, besides the mean."""
    correlations: Floats
    sample: Floats
    """In random order, so that its first rows are a sample too."""
    sampled: Block
    """The sample as it was read."""
    sample_rows: Indices
    are_counts: bool
    is_sparse: Mask
    """The genes whose extreme cells are their signal: counts, and others that most cells lack."""
    depth_shares: Floats
    """Each gene's weight in the estimate of depth, where that was removed."""

    @property
    def n_cells(self) -> int:
        """The number of all cells, sampled or not."""
        return self.reader.n_cells

    @property
    def adjustment(self) -> Adjustment:
        """What was removed from the values."""
        return self.standardiser.adjustment

    @property
    def usable(self) -> Mask:
        """The genes that vary, once adjusted."""
        return self.standardiser.usable

    @cached_property
    def clipped(self) -> Values:
        """The sample with its outliers clipped, in single precision: for screening and ranking."""
        return winsorised(self.sample.astype(np.float32))

    def first_copies(self) -> Indices:
        """Return for each gene the first one that equals it up to scale and offset: usually itself."""
        same = np.abs(self.correlations) > 1 - _TIE
        return np.where(self.usable, same.argmax(axis=0), np.arange(len(same)))


def standardise(reader: Reader, plan: Plan) -> Cells:
    """Draw the sample, and fit the adjustment in one pass over the cells."""
    require_cells(reader.n_cells)
    rng = np.random.default_rng([plan.seed, 2])
    sampled = reader.drawn(plan.sample_size, rng).gather(plan.n_jobs)
    draws = rng.standard_normal(_DEPTH_DRAWS if reader.are_counts else 0)
    centred = _Centred(reader.genes, _fit_baseline(reader, sampled), draws)
    gram, extremes = reduce(
        _joined, reader.map(partial(_block_sums, centred), n_jobs=plan.n_jobs, progress="Correlations")
    )

    width = len(gram) - len(reader.genes)
    coefficients, rank = _regress(gram[:width, :width], gram[:width, width:])
    if reader.n_cells - rank + 1 < FEWEST_CELLS:
        raise TooFewCellsError(
            f"`covariates` use up {rank - 1:,} degrees of freedom, too many for {reader.n_cells:,} cells."
        )
    covariance = (gram[width:, width:] - gram[width:, :width] @ coefficients) / reader.n_cells
    variances = np.diag(covariance)
    usable = (extremes.sum(axis=0) > 0) & (variances > 1e-10 * np.diag(gram)[width:] / reader.n_cells)
    scales = np.sqrt(np.where(usable, variances, 1))
    standardiser = Standardiser(centred, Adjustment(centred.baseline, coefficients, scales), usable)
    sample = np.vstack(ordered_map(standardiser, list(sampled.pieces()), n_jobs=plan.n_jobs))
    correlations = (covariance + covariance.T) / 2 * np.outer(usable / scales, usable / scales)
    shares = np.zeros(len(usable))
    if (depth := centred.baseline.depth) is not None:
        shares = (depth.rates * depth.precisions)[0, reader.genes] / depth.information()[0]
    order = rng.permutation(len(sample))
    shuffled = np.asfortranarray(sample[order]), sampled, sampled.rows[order]
    return Cells(
        reader,
        standardiser,
        rank - 1,
        correlations,
        *shuffled,
        reader.are_counts,
        sparse_genes(reader, sampled.values[:, reader.genes]),
        shares,
    )


def sparse_genes(reader: Reader, values: Any) -> Mask:
    """Return `Cells.is_sparse`, from some cells' values of the analysed genes."""
    return np.asarray(reader.are_counts | ((values != 0).sum(axis=0) < values.shape[0] / 2))


def _fit_baseline(reader: Reader, sampled: Block) -> Baseline:
    knots = [place_knots(values) for values in sampled.covariates.numbers.T]
    if not reader.are_counts:
        # Any value near the mean keeps the sums of squares from cancelling.
        centres = dense_columns(next(sampled.pieces()).values, reader.genes).mean(axis=0)
        return Baseline(centres, np.array(knots))
    strata = sampled.covariates.strata()
    depth = Depth.fit(sampled.values, strata)
    _, depths, _ = depth.estimate(sampled.values, strata)
    return Baseline(depth.rates[:, reader.genes], np.array([*knots, place_knots(depths)]), depth)


def _block_sums(centred: _Centred, block: Block) -> tuple[Floats, Floats]:
    """Return the Gram matrix of the design and the centred values, and each gene's extremes."""

    def sums(piece: Block) -> tuple[Floats, Floats]:
        values, design, extremes = centred(piece)
        both = np.hstack([design, values])
        return both.T @ both, extremes

    return reduce(_joined, map(sums, block.pieces()))


def _joined(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return first[0] + second[0], np.maximum(first[1], second[1])


def _regress(gram: Floats, moments: Floats) -> tuple[Floats, int]:
    """Return least-squares coefficients and the rank, for a design with redundant columns."""
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))[:, None]
    coefficients, _, rank, _ = np.linalg.lstsq(gram / norms / norms.T, moments / norms, rcond=1e-11)
    return coefficients / norms, int(rank)
