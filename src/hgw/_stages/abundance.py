"""Which niches change with a condition, from the number of cells that each donor has in each."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats

from hgw._stages.sampling import donor_weights
from hgw._stages.share_model import Design, Matrix, angles, fit_model, pvalues, slopes

FEWEST_DF = 2
_ALPHA = 0.05


def make_design(
    tested: Matrix, covariates: Matrix, donors: NDArray[np.intp] | None, sizes: NDArray[np.integer]
) -> Design:
    """Return the design for samples of `sizes` cells; paired, if given their `donors` in ascending order."""
    blocks = np.zeros(len(sizes), np.intp) if donors is None else donors
    spread = np.ptp(covariates, axis=0)
    varying = (covariates - covariates.mean(axis=0))[:, spread > 0] / spread[spread > 0]
    nuisance = linalg.orth(np.hstack([blocks[:, None] == np.unique(blocks), varying]), rcond=1e-9)
    return Design(tested, nuisance, blocks, donor_weights(sizes))


def estimate_effects(design: Design, counts: NDArray[np.integer], *, intervals: bool) -> dict[str, Any]:
    """Return each niche's effect with its 95% interval.

    Among several groups it is that between the two furthest apart, `first` and `second`, and the interval is
    Scheffé's, which allows for having picked them.
    """
    shares, sizes = _shares(counts)
    # Scaled to a range of 1, a score in any units is well conditioned.
    unit = np.ptp(design.tested, axis=0).max()
    design = replace(design, tested=(design.tested - design.tested.mean(axis=0)) / unit)
    coefficients, n = slopes(design, angles(shares)), design.tested.shape[1]
    order = np.argsort(np.pad(coefficients, [(1, 0), (0, 0)]), axis=0, kind="stable")
    first, second = np.sort(order[[0, -1]], axis=0)
    contrasts = (np.eye(n + 1)[second] - np.eye(n + 1)[first])[:, 1:].T / unit
    effect, margin = (contrasts * coefficients).sum(axis=0), np.nan
    if intervals:
        variances = np.einsum(
            "ak,vkab,bk->vk", contrasts, fit_model(design, shares, sizes).covariances, contrasts
        )
        margin = np.sqrt(n * stats.f.isf(_ALPHA, n, design.residual_df) * variances.max(axis=0))
    return {
        "first": first,
        "second": second,
        "effect": effect,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
        "share_change": (contrasts * slopes(design, shares)).sum(axis=0),
    }


def find_changes(design: Design, counts: NDArray[np.integer], seed: int) -> tuple[Matrix, Matrix]:
    """Return p-values that a niche's share changes, and that it does so of its own accord.

    Shares add up to 1, so one niche that grows makes all others shrink. The significant niche that departs
    most from the rest is set aside, the others must show their change again among the cells that remain, and
    so on. No p-value falls below that of the plain share, so each stays valid.
    """
    design = replace(design, tested=(design.tested - design.tested.mean(axis=0)) / np.ptp(design.tested))
    plain = pvalues(design, *_shares(counts), seed)
    direction = slopes(design, angles(_shares(counts)[0]))
    own, remaining = plain.copy(), np.arange(counts.shape[1])
    while len(remaining) > 2:
        significant = stats.false_discovery_control(own)[remaining] <= _ALPHA
        if not significant.any():
            break
        departures = _departures(design, counts[:, remaining])
        remaining = np.delete(remaining, np.argmax(np.where(significant, departures, -1)))
        if not counts[:, remaining].any(axis=1).all():
            break
        shares, sizes = _shares(counts[:, remaining])
        agrees = (slopes(design, angles(shares)) * direction[:, remaining]).sum(axis=0) > 0
        own[remaining] = np.maximum(
            plain[remaining], np.where(agrees, pvalues(design, shares, sizes, seed), 1)
        )
    return plain, own


def _departures(design: Design, counts: NDArray[np.integer]) -> Matrix:
    """Return how far each niche's log fold change lies from the median niche's, taken as no change."""
    shares, sizes = _shares(counts)
    folds = slopes(design, np.log(shares + 1 / np.median(sizes)))
    return np.linalg.norm(folds - np.median(folds, axis=1, keepdims=True), axis=0)


def _shares(counts: NDArray[np.integer]) -> tuple[Matrix, Matrix]:
    sizes = counts.sum(axis=1, dtype=np.float64)
    return counts / sizes[:, None], sizes
