"""From the user's values to what CHD sees: depth and covariates removed, mean 0 and variance 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._discovery.arrays import Floats, Indices
from hgw._discovery.depth import Depth

_CELLS_FOR_A_CURVE = 100
_KNOTS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)


@dataclass(frozen=True)
class Covariates:
    """Cells x covariates, the numeric ones apart from the categorical ones."""

    numbers: Floats
    codes: NDArray[np.integer]
    n_categories: tuple[int, ...]

    def take(self, rows: slice | Indices) -> "Covariates":
        """Keep these cells."""
        return Covariates(self.numbers[rows], self.codes[rows], self.n_categories)

    def strata(self) -> Indices:
        """Return one code for each combination of categories."""
        return self.codes @ np.cumprod([1, *self.n_categories], dtype=np.intp)[:-1]


def place_knots(values: Floats) -> Floats:
    """Return where a curve over `values` may bend. With few cells it is a line."""
    knots = np.quantile(values, _KNOTS, method="nearest")
    if len(values) < _CELLS_FOR_A_CURVE:
        knots[1:-1] = knots[0]
    return knots


def _curves(values: Floats, knots: Floats) -> Floats:
    """Return a cubic spline that is flat beyond the outer knots, or a line where there are no inner ones."""
    knots = np.unique(knots)
    if len(knots) < 3:
        return (values[:, None] - knots[0]) / (np.ptp(knots) or 1)
    from scipy.interpolate import BSpline

    inside = np.clip(values, knots[0], knots[-1])
    return BSpline.design_matrix(inside, np.pad(knots, 3, "edge"), 3).toarray()


@dataclass(frozen=True)
class Baseline:
    """What each cell's values would be without any dependence on other genes."""

    centres: Floats
    """Genes, or for counts strata x genes, which the depth multiplies."""
    knots: Floats
    """A row for each numeric covariate, and then one for the depth."""
    depth: Depth | None = None

    def parts(
        self, covariates: Covariates, depths: Floats | None = None, information: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return each cell's noise level, and the design on which the centred values are regressed."""
        numbers = list(covariates.numbers.T)
        if depths is not None:
            # The design's columns nearly cancel within the depths that were seen, and would not beyond them.
            numbers.append(np.clip(depths, self.knots[-1, 0], self.knots[-1, -1]))
        ones = np.ones((len(covariates.numbers), 1))
        columns = [ones, *map(_curves, numbers, self.knots)]
        for codes, size in zip(covariates.codes.T, covariates.n_categories, strict=True):
            columns.append(codes[:, None] == np.arange(size))
        if depths is None or information is None:
            return ones, np.hstack(columns)
        # Covariates act on rates, so their effect on a Pearson residual grows with the root of the depth.
        design = np.hstack([ones, np.hstack(columns) * np.sqrt(numbers[-1])[:, None]])
        return np.sqrt(depths + 1 / information)[:, None], design


def estimate_depths(depth: Depth, counts: Any, strata: Indices) -> tuple[Indices, Floats, Floats]:
    """Return each cell's row of `depth`, its estimated depth and that estimate's information."""
    rows = depth.rows(strata)
    information = np.maximum(depth.information(), 1e-12)[rows]
    return rows, depth.weighted_totals(counts, rows) / information, information


def dense_columns(block: Any, columns: Indices) -> Floats:
    """Return these columns of a block as a new float64 array."""
    if not np.array_equal(columns, np.arange(block.shape[1])):
        block = block[:, columns]
    return np.array(block.toarray() if sparse.issparse(block) else block, dtype=np.float64, order="C")


@dataclass(frozen=True)
class Adjustment:
    """All that is needed to put new cells on the scale of the fit, and predictions back."""

    baseline: Baseline
    coefficients: Floats
    """Design columns x genes."""
    scales: Floats
