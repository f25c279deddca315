"""One set of cells, standardised a block at a time, with a bounded sample of them in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hgw._discovery.adjustment import (
    Adjustment,
    Baseline,
    Covariates,
    dense_columns,
    estimate_depths,
    place_knots,
)
from hgw._discovery.arrays import Floats, Indices, Mask, Rows
from hgw._discovery.depth import Depth
from hgw._execution.pool import ordered_map, ordered_results, spans

FEWEST_CELLS = 10
_TIE = 1e-12
_DEPTH_DRAWS = 65_521


class TooFewCellsError(ValueError):
    """The cells, less what the covariates use up, cannot support a fit."""


@dataclass(frozen=True)
class Source:
    """Cells whose values are read on demand."""

    read: Callable[[Rows], Any]
    columns: Indices
    """The genes to analyse, among those that `read` returns. Depth is estimated from all of the latter."""
    covariates: Covariates
    are_counts: bool
    block_size: int
    rows: Indices | None = None
    """The cells to use, ascending, where they are not all."""

    @property
    def n_cells(self) -> int:
        """The number of cells in use."""
        return len(self.covariates.numbers if self.rows is None else self.rows)

    def blocks(self) -> list[Rows]:
        """Return the cells in runs that are small enough to read at once."""
        runs = spans(self.n_cells, self.block_size)
        return [run if self.rows is None else self.rows[run] for run in runs]

    def drawn(self, size: int, rng: np.random.Generator) -> "Source":
        """Keep at most `size` cells, at random."""
        if size >= self.n_cells:
            return self
        chosen = np.sort(rng.choice(self.n_cells, size, replace=False))
        return replace(self, rows=chosen if self.rows is None else self.rows[chosen])


@dataclass(frozen=True)
class _Centred:
    """Reads values less their baseline, with the design that explains what the baseline has missed."""

    source: Source
    baseline: Baseline
    draws: Floats

    def __call__(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        block = self.source.read(rows)
        values = dense_columns(block, self.source.columns)
        extremes = np.stack([values.max(axis=0), -values.min(axis=0)])
        covariates = self.source.covariates.take(rows)
        if self.baseline.depth is None:
            values -= self.baseline.centres
            return values, self.baseline.parts(covariates)[1], extremes
        strata, depths, information = estimate_depths(self.baseline.depth, block, covariates.strata())
        spread, design = self.baseline.parts(covariates, depths, information)
        cells = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        drawn = depths + self.draws[cells % len(self.draws)] * np.sqrt(depths / information)
        values -= self.baseline.centres[strata] * drawn[:, None]
        values /= spread
        return values, design, extremes


@dataclass(frozen=True)
class Reader:
    """Reads standardised values."""

    centred: _Centred
    adjustment: Adjustment
    usable: Mask

    def __call__(self, rows: Rows) -> Floats:
        """Return these cells' values, with zeros for the genes that are not usable."""
        values, design, _ = self.centred(rows)
        values -= design @ self.adjustment.coefficients
        values *= self.usable / self.adjustment.scales
        return values


@dataclass(frozen=True)
class Cells:
    """Standardised cells."""

    read: Reader
    blocks: list[Rows]
    n_cells: int
    n_spent: int
    """The degrees of freedom that covariates have used, besides the mean."""
    correlations: Floats
    sample: Floats
    """In random order, so that its first rows are a sample too."""

    @property
    def usable(self) -> Mask:
        """The genes that vary, once adjusted."""
        return self.read.usable

    def depth_share(self, gene: int) -> float:
        """Return a gene's weight in the estimate of depth, where that was removed."""
        depth, column = self.read.adjustment.baseline.depth, self.read.centred.source.columns[gene]
        if depth is None:
            return 0.0
        return float(
            depth.rates[0, column] * depth.precisions[0, column] / max(depth.information()[0], 1e-12)
        )

    def first_copies(self) -> Indices:
        """Return for each gene the first one that equals it up to scale and offset: usually itself."""
        same = np.abs(self.correlations) > 1 - _TIE
        return np.where(self.usable, same.argmax(axis=0), np.arange(len(same)))


def standardise(source: Source, *, sample_size: int, seed: int, n_jobs: int | None) -> Cells:
    """Fit the adjustment in one pass over the cells, and draw the sample."""
    if source.n_cells < FEWEST_CELLS:
        raise TooFewCellsError(f"CHD needs at least {FEWEST_CELLS} cells, and there are {source.n_cells}.")
    rng = np.random.default_rng([seed, 2])
    sampled = source.drawn(sample_size, rng)
    draws = rng.standard_normal(_DEPTH_DRAWS if source.are_counts else 0)
    centred = _Centred(source, _fit_baseline(sampled, n_jobs), draws)
    parts = ordered_results(partial(_sums, centred), source.blocks(), n_jobs=n_jobs, progress="Correlations")
    gram, extremes = next(parts)
    for block_gram, block_extremes in parts:
        gram += block_gram
        extremes = np.maximum(extremes, block_extremes)

    width = len(gram) - len(source.columns)
    coefficients, rank = _regress(gram[:width, :width], gram[:width, width:])
    if source.n_cells - rank + 1 < FEWEST_CELLS:
        raise TooFewCellsError(
            f"`covariates` use up {rank - 1:,} degrees of freedom, too many for {source.n_cells:,} cells."
        )
    covariance = (gram[width:, width:] - gram[width:, :width] @ coefficients) / source.n_cells
    variances = np.diag(covariance)
    usable = (extremes.sum(axis=0) > 0) & (variances > 1e-10 * np.diag(gram)[width:] / source.n_cells)
    scales = np.sqrt(np.where(usable, variances, 1))
    read = Reader(centred, Adjustment(centred.baseline, coefficients, scales), usable)
    sample = np.vstack(ordered_map(read, sampled.blocks(), n_jobs=n_jobs))
    correlations = (covariance + covariance.T) / 2 * np.outer(usable / scales, usable / scales)
    shuffled = np.asfortranarray(sample[rng.permutation(len(sample))])
    return Cells(read, source.blocks(), source.n_cells, rank - 1, correlations, shuffled)


def _fit_baseline(sampled: Source, n_jobs: int | None) -> Baseline:
    covariates = sampled.covariates.take(slice(None) if sampled.rows is None else sampled.rows)
    knots = [place_knots(values) for values in covariates.numbers.T]
    if not sampled.are_counts:
        # Any value near the mean keeps the sums of squares from cancelling.
        centres = dense_columns(sampled.read(sampled.blocks()[0]), sampled.columns).mean(axis=0)
        return Baseline(centres, np.array(knots))
    blocks = ordered_map(partial(_read_sparse, sampled), sampled.blocks(), n_jobs=n_jobs)
    counts = sparse.vstack(blocks, format="csr")
    depth = Depth.fit(counts, covariates.strata())
    _, depths, _ = estimate_depths(depth, counts, covariates.strata())
    return Baseline(depth.rates[:, sampled.columns], np.array([*knots, place_knots(depths)]), depth)


def _read_sparse(source: Source, rows: Rows) -> Any:
    return sparse.csr_array(source.read(rows).astype(np.float64))


def _sums(centred: _Centred, rows: Rows) -> tuple[Floats, Floats]:
    values, design, extremes = centred(rows)
    both = np.hstack([design, values])
    return both.T @ both, extremes


def _regress(gram: Floats, moments: Floats) -> tuple[Floats, int]:
    """Return least-squares coefficients and the rank, for a design with redundant columns."""
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))[:, None]
    coefficients, _, rank, _ = np.linalg.lstsq(gram / norms / norms.T, moments / norms, rcond=1e-11)
    return coefficients / norms, int(rank)
