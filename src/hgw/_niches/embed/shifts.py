"""Splitting a section's offset from the cohort into biology and technique.

Biology moves a section's mean along directions in which cells also vary within sections: it has more of one
layer or type. Technique scales each gene by a factor of its own. The offset is modelled as Gaussian with
covariance `a (within + r I)`, in units in which those factors act alike on all genes. The ratio r is fitted by
maximum likelihood, with a size `a` for each section, and the technical part is the posterior mean.
"""

import numpy as np
from numpy.typing import NDArray

_SHRINKAGE = 0.1
_RATIOS = np.append(0, np.logspace(-4, 3, 57))


def technical_part(
    offsets: NDArray[np.floating], within: NDArray[np.floating], sensitivity: NDArray[np.floating]
) -> NDArray[np.float64]:
    """Return the technical part of `offsets`, sections x features.

    `within` is the features' covariance within sections, and `sensitivity` how far a given factor moves each.
    """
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


def sensitivity_of_means(means: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return how far the mean of log1p moves with the logarithm of a factor: little for a gene that is rare."""
    return -np.expm1(-np.maximum(means, 1e-6), dtype=np.float64)
