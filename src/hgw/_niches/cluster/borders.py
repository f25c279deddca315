"""Telling a niche from the border of two others.

Smoothing strings the cells of a border out along the line between the two niches, and a mixture may give them a
component. A zone in which two tissues really mix lies on that line too, but its cells gather at one place on it.
"""

from itertools import combinations

import numpy as np

from hgw._niches.cluster.mixture import Floats, Mixture


def least_offset(mixture: Mixture, points: Floats, weights: Floats) -> float:
    """Return how near a component without a peak lies to the line between two others, as a share of its length."""
    whitening = np.linalg.inv(np.linalg.cholesky(mixture.covariance)).T
    means, labels, least = mixture.means @ whitening, mixture.scores(points).argmax(axis=0), 1.0
    points = points[:, : len(whitening)] @ whitening
    for i, j in combinations(range(len(means)), 2):
        line = means[j] - means[i]
        length = line @ line + 1e-30
        along = (means - means[i]) @ line / length
        offsets = np.linalg.norm(means - means[i] - along[:, None] * line, axis=1) / np.sqrt(length)
        for middle in np.setdiff1d(np.flatnonzero((offsets < least) & (along > 0) & (along < 1)), [i, j]):
            among = np.isin(labels, [i, j, middle])
            if not _has_peak((points[among] - means[i]) @ line / length, weights[among], along[middle]):
                least = min(least, float(offsets[middle]))
    return least


def _has_peak(places: Floats, weights: Floats, peak: float) -> bool:
    """Say whether clearly more cells lie around `peak` than halfway from it to 0, and halfway to 1."""
    width = min(peak, 1 - peak) / 4
    top, *flanks = (
        weights[np.abs(places - place) < width].sum() for place in (peak, peak / 2, (1 + peak) / 2)
    )
    return bool(top > 1.5 * max(flanks))
