"""Sequencing depth, read back from the logarithms of normalised counts.

Scaling and logging leave depth in the values: shallow cells have more zeros, in every gene at once. A cell's
smallest value is that of a single count, so that its counts, and their total, can be recovered.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from hgw._data.inputs.expression import LARGEST_LOGARITHM, Expression
from hgw._discovery.adjustment import Covariates
from hgw._discovery.arrays import Floats

_PROBED_CELLS = 256


def are_logged_counts(expression: Expression) -> bool:
    """Whether the values are `log1p` of whole multiples of each cell's smallest, judging by some cells."""
    n_cells = expression.matrix.shape[0]
    block = expression.read(slice(0, min(n_cells, _PROBED_CELLS)))
    if not (block.min() == 0 < block.max() < LARGEST_LOGARITHM):
        return False
    counts = _counts(block).data
    several = counts[counts > 1.5]
    return len(several) >= 20 and bool(np.mean(np.abs(several - np.rint(several)) < 0.01) > 0.5)


def with_depth(covariates: Covariates, expression: Expression, n_jobs: int | None) -> Covariates:
    """Add the logarithm of each cell's recovered total as a covariate."""
    totals = list(expression.map_blocks(_totals, n_jobs=n_jobs, progress="Depths"))
    return replace(
        covariates, numbers=np.column_stack([covariates.numbers, np.log1p(np.concatenate(totals))])
    )


def _totals(cells: Expression, rows: slice) -> Floats:
    return _counts(cells.read(slice(None))).sum(axis=1)


def _counts(block: Any) -> Any:
    counts = sparse.csr_array(block.astype(np.float64), copy=True)
    counts.data = np.expm1(np.where(counts.data > 0, np.minimum(counts.data, LARGEST_LOGARITHM), 0))
    counts.eliminate_zeros()
    sizes = np.diff(counts.indptr)
    counts.data /= np.repeat(
        np.minimum.reduceat(counts.data, counts.indptr[:-1][sizes > 0]), sizes[sizes > 0]
    )
    return counts
