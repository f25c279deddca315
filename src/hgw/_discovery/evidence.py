"""Whether a term explains a residual, with tails that hold for sparse, skewed and heavy-tailed genes."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hgw._discovery.arrays import Floats, Indices

_BINS = 24
_TILTS = 2.0 ** np.array([-5, -4, -3, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 3])


def winsorised(values: Floats) -> Floats:
    """Centre each column and clip it at three standard deviations, twice: outliers inflate the first."""
    for _ in range(2):
        values = values - values.sum(axis=0) / len(values)
        limit = 3 * np.sqrt(np.vecdot(values.T, values.T) / len(values))
        np.minimum(np.maximum(values, -limit, out=values), limit, out=values)
    return values - values.sum(axis=0) / len(values)


class Evidence(NamedTuple):
    """A robust test."""

    pvalue: float
    per_cell: float
    """The statistic over the number of cells: for well-behaved values, the partial R^2 if that is small."""


def weigh(residual: Floats, term: Floats, *, freedom: int = 1, n_spent: int = 0) -> Evidence:
    """Test a fitted `term` with `freedom` parameters, given the `residual` without it.

    A few cells that are extreme in two genes fool the F test, and so does noise whose size varies. The
    smaller of two statistics is used: the deviance under shuffling, and Wald's with a sandwich variance.
    """
    covariance, energy = residual @ term, term @ term
    if covariance <= 0:
        return Evidence(1.0, 0.0)
    left = (residual - covariance / energy * term) * term
    wald = covariance**2 / max(left @ left, 1e-300 + 1e-30 * covariance**2)
    statistic = min(float(wald), _shuffling_deviance(winsorised(residual), winsorised(term)))
    pvalue = chdtrc(freedom, statistic * max(0, 1 - n_spent / len(residual)))
    return Evidence(float(pvalue), statistic / len(residual))


def _shuffling_deviance(residual: Floats, term: Floats) -> float:
    """Return twice the Chernoff exponent of `residual . term` when the residuals are redrawn at random."""
    own, own_counts, own_means = _binned(residual)
    other, other_counts, other_means = _binned(term)
    observed = own_means[own] @ other_means[other]
    variance = (own_counts @ own_means**2) * (other_counts @ other_means**2) / len(residual)
    if observed <= 0 or variance <= 0:
        return 0.0
    # Any tilt bounds the tail, so that a grid around the one for normal values errs on the safe side.
    tilts = observed / variance * _TILTS
    slopes = np.outer(tilts, other_means)
    exponents = slopes[:, :, None] * own_means
    largest = slopes * np.where(slopes > 0, own_means.max(), own_means.min())
    cumulants = largest + np.log(np.exp(exponents - largest[:, :, None]) @ (own_counts / len(residual)))
    return max(0.0, 2 * float((tilts * observed - cumulants @ other_counts).max()))


def _binned(values: Floats) -> tuple[Indices, Indices, Floats]:
    lowest = values.min()
    bins = ((values - lowest) * ((_BINS - 0.5) / (values.max() - lowest or 1))).astype(np.intp)
    counts = np.bincount(bins)
    return bins, counts, np.bincount(bins, values) / np.maximum(counts, 1)
