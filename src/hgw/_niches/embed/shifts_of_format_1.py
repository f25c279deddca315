"""The technical shifts of a query, as a model that 0.1.0 stored takes them out. Its niches depend on them.

A section's offset is Gaussian with covariance `a (within + r I)`, in units in which a factor on a gene acts alike on
all genes. The ratio r is fitted by maximum likelihood over all sections, and the shift is the posterior mean.
"""

import numpy as np
from numpy.typing import NDArray

from hgw._niches.embed.signals import Sample, Signals, second_moments

_SHRINKAGE = 0.1  # of the covariance towards its diagonal
_RATIOS = np.append(0, np.logspace(-4, 3, 57))  # tried for r, in medians of the covariance's eigenvalues


def shifts_of_format_1(
    signals: Signals, sample: Sample, centre: NDArray[np.float64], known: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return what `shifts.technical_shifts` does, by the rule of 0.1.0."""
    offsets = sample.section_means - centre
    shifts, usable = np.zeros_like(offsets), (sample.noise > 0) & (signals.batches is not None)
    for kind in (signals.is_mean, ~signals.is_mean & ~signals.is_count):
        columns = np.flatnonzero(kind & usable)
        if len(columns) and offsets[:, columns].any():
            values = (sample.fine + sample.smooth).take(columns, axis=1)
            within = second_moments(values, 1) + known[columns] @ known[columns].T
            # The mean of log1p moves little with a factor on a gene that is rare.
            are_logs = kind is signals.is_mean and sample.section_means[:, columns].min() >= 0
            sensitivity = -np.expm1(-centre[columns].clip(1e-6)) if are_logs else np.ones(len(columns))
            shifts[:, columns] = _technical_part(offsets[:, columns], within, sensitivity)
    return shifts


def _technical_part(
    offsets: NDArray[np.floating], within: NDArray[np.floating], sensitivity: NDArray[np.floating]
) -> NDArray[np.float64]:
    covariance = within / np.outer(sensitivity, sensitivity)
    variances, axes = np.linalg.eigh(
        (1 - _SHRINKAGE) * covariance + _SHRINKAGE * np.diag(covariance.diagonal())
    )
    variances = variances.clip(1e-12 * variances.max() + 1e-30)
    along = offsets / sensitivity @ axes
    totals = variances + np.median(variances) * _RATIOS[:, None]
    sizes = along**2 @ (1 / totals).T + 1e-300
    deviance = np.log(totals).sum(axis=1) + len(variances) * np.log(sizes).mean(axis=0)
    # Rounded, so that where the data cannot tell, the offset counts as biology.
    ratio = np.median(variances) * _RATIOS[deviance.round(6).argmin()]

    def posterior_mean(ratio: float) -> NDArray[np.float64]:
        return (along * ratio / (variances + ratio)) @ axes.T * sensitivity

    # Layers that never share a section also differ in ways that no section shows within itself, and those pass
    # for technique. They are a small share of a large offset, so the ratio is trusted by the share it explains.
    per_spread = 1 / (within.diagonal() + 1e-30)
    explained = (posterior_mean(ratio) ** 2 @ per_spread).sum() / (offsets**2 @ per_spread).sum()
    return posterior_mean(ratio * min(1, explained))
