"""Sequencing depth, taken out of counts without tying the genes to each other.

Counts are a cell's depth times each gene's rate, plus noise. Subtracting an estimate of the depth makes the
residuals sum to zero, so that independent genes become negatively correlated and each is an exact function of
the rest. With the generalised least-squares estimate that covariance is exactly minus the covariance of the
estimate's error. Drawing the depth from its sampling distribution puts it back.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hgw._discovery.arrays import Floats, Indices

_ROUNDS = 3
_SMALLEST_STRATUM = 50
_CERTAIN = 1e12


@dataclass(frozen=True)
class Depth:
    """Row 0 describes all cells, and each further row one stratum, such as a cell type in a batch."""

    strata: Indices
    rates: Floats
    """Mean counts at depth 1."""
    precisions: Floats
    """Each gene's rate over its variance: its weight in the estimate."""
    prior: float = 0.0
    """Information that the depth is 1: none, unless the cells show no difference in depth."""

    @classmethod
    def fit(cls, counts: Any, strata: Indices) -> Self:
        """Estimate the rates and their weights from a sample of cells."""
        counts = sparse.csr_array(counts, dtype=np.float64)
        if not _depth_varies(counts):
            rates = counts.mean(axis=0)[None]
            return cls(strata[:0], rates, np.zeros_like(rates), _CERTAIN)
        found, sizes = np.unique(strata, return_counts=True)
        found = found[sizes >= _SMALLEST_STRATUM] if len(found) > 1 else found[:0]
        fits = [_fit(counts), *(_fit(counts[strata == stratum]) for stratum in found)]
        rates, precisions = zip(*fits, strict=True)
        return cls(found, np.array(rates), np.array(precisions))

    def rows(self, strata: Indices) -> Indices:
        """Return the row that describes each cell."""
        return np.where(np.isin(strata, self.strata), np.searchsorted(self.strata, strata) + 1, 0)

    def weighted_totals(self, counts: Any, rows: Indices) -> Floats:
        """Return each cell's depth times its `information`."""
        totals = np.empty(len(rows))
        for row in np.unique(rows):
            chosen = rows == row
            totals[chosen] = (counts if chosen.all() else counts[chosen]) @ self.precisions[row]
        return totals + self.prior

    def information(self) -> Floats:
        """Return the inverse variance of an estimate at depth 1, for each row."""
        return (self.rates * self.precisions).sum(axis=1) + self.prior


def _depth_varies(counts: Any) -> bool:
    """Whether the genes rise and fall together.

    Where they do not, an estimate of depth would only spread the correlation of a few genes over all.
    """
    n_cells, totals, rates = counts.shape[0], counts.sum(axis=1), counts.mean(axis=0)
    variances = np.maximum(counts.power(2).mean(axis=0) - rates**2, 0)
    with_total = (totals - totals.mean()) @ counts / n_cells
    with_rest = with_total - variances
    errors = np.sqrt(variances * np.maximum(totals.var() - 2 * with_total + variances, 0) / n_cells)
    if not errors.any():
        return False
    proportional = rates * (rates.sum() - rates)
    expected = proportional * with_rest.sum() / proportional.sum()
    unmoved = (np.abs(with_rest) < 3 * errors) & (expected - with_rest > 3 * errors)
    # Totals that vary less than independent genes would make them have been equalised: depth is in play.
    chance = variances.sum() * np.sqrt(2 / n_cells)
    return bool(abs(with_rest.sum()) > 2 * chance and rates[unmoved].sum() < rates.sum() / 4)


def _fit(counts: Any) -> tuple[Floats, Floats]:
    squares = counts.power(2)
    rates = counts.mean(axis=0)
    varies = squares.mean(axis=0) > rates**2 * (1 + 1e-12)
    # A duplicate of a gene is no second measurement of the depth.
    signatures = np.random.default_rng(0).random(counts.shape[0]) @ counts
    varies &= np.isin(np.arange(len(rates)), np.unique(signatures, return_index=True)[1])
    precisions = varies.astype(np.float64)
    least = rates
    for round_ in range(_ROUNDS if varies.sum() > 1 else 0):
        information = rates @ precisions
        depth = counts @ precisions / information
        weights = 1 / (depth + 1 / information)
        scatter = (
            weights @ squares - 2 * rates * ((weights * depth) @ counts) + rates**2 * (weights @ depth**2)
        )
        scatter /= weights @ depth
        if round_ == 0:
            # No gene is steadier than Poisson, or it could take over the estimate, unless all of them are.
            dispersion = np.clip((scatter[varies] / rates[varies]).sum() / (varies.sum() - 1), 1e-3, 1)
            least, information = dispersion * rates, information / dispersion
        # Each gene pulls the estimate towards itself, which hides this much of its variance.
        variances = np.maximum(scatter + rates**2 / information, least)
        precisions = np.divide(rates, variances, out=np.zeros_like(rates), where=varies)
    return rates, precisions
