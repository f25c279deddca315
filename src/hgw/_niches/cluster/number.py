"""How many niches a tissue has.

A further niche is worth having if it sets apart cells that really differ, and if fits agree on it. Cutting a
gradient in two makes both halves tighter by just what it costs to say which half a cell is in, so it gains little.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from hgw._execution.pool import ordered_results
from hgw._niches.cluster.consensus import Sampler, fit_many
from hgw._niches.cluster.evening import dimensions
from hgw._niches.cluster.mixture import Floats, Mixture, one_hot

# The first four were chosen together on the benchmark's tissues; `niches_accuracy.py price` shows their effect.
_FINEST_VARIANCE = 0.02  # of the embedding's total; tightening a niche below this gains nothing
_PRICE_OF_A_NICHE = 0.275  # in the units of `distinctness`
_WORTH_OF_STABILITY = 2  # likewise, for a stability of 1
# A number that scores this far behind another counts 1/e as much. Other draws change a score by about half of it.
_NEAR_TIE = 0.15

_FITS = 40  # for each number; fewer make its stability noisy
_JUDGED_CELLS = 2**14  # on which each number's distinctness is measured
_HOPELESS = 4 * _NEAR_TIE  # the search stops when two numbers in a row score this far below the best


@dataclass(frozen=True)
class Search:
    """The numbers of niches that were tried, and how each did."""

    n_clusters: NDArray[np.intp]
    distinctness: NDArray[np.float64]
    stability: NDArray[np.float64]
    """The mean adjusted Rand index of single fits with their consensus."""

    @property
    def score(self) -> NDArray[np.float64]:
        """What decides between the numbers."""
        return (
            self.distinctness
            - _PRICE_OF_A_NICHE * self.n_clusters
            + _WORTH_OF_STABILITY * (self.stability - 1)
        )

    @property
    def chosen(self) -> int:
        """The geometric mean of the numbers, weighted by their scores, unless one outweighs all others together.

        Where tissue changes gradually, 4 niches may score as well as 8, and rounding would pick the winner.
        """
        numbers = np.arange(self.n_clusters[0], self.n_clusters[-1] + 1)
        weights = softmax(np.interp(numbers, self.n_clusters, self.score) / _NEAR_TIE)
        if weights.max() > 0.5:
            return int(numbers[weights.argmax()])
        return round(np.exp(weights @ np.log(numbers)))


def search_number(embedding: Floats, most: int, n_jobs: int | None) -> Search:
    """Try more and more niches, up to `most`, until they stop paying. The draws are fixed: no seed changes the number.

    The search starts at the number of dimensions that the tissue varies in. Fewer niches would lump unlike
    neighbourhoods together, however well fits agree on them.
    """
    sampler = Sampler(embedding)
    points, weights = sampler.draw(_JUDGED_CELLS, None, np.random.default_rng(0))

    def judge(n_clusters: int) -> tuple[int, float, float]:
        # Favouring large niches would make the fewest niches look the most stable.
        random = np.random.default_rng([0, n_clusters])
        fits = fit_many(sampler, n_clusters, _FITS, random, n_jobs, favour_large=False)
        agreed = fits.agreed()
        labels = Mixture.fit(fits.points, fits.weights, agreed).predict(points)
        return (
            n_clusters,
            _distinctness(points, weights, labels),
            _adjusted_rand(fits.overlaps(agreed)).mean(),
        )

    numbers, judged = _numbers_to_try(round(dimensions(points, weights)), most), []
    for result in ordered_results(judge, numbers, n_jobs=1, progress="Trying numbers of niches"):
        judged.append(result)
        search = Search(*map(np.array, zip(*judged, strict=True)))
        if search.score[-2:].max() < search.score.max() - _HOPELESS:
            break
    return search


def _distinctness(points: Floats, weights: Floats, labels: NDArray[np.intp]) -> float:
    """Return by how much the `labels` shrink the log determinant of the points' covariance, less their entropy."""
    weights = weights / weights.sum(dtype=np.float64)
    centred = points - weights @ points
    total = (centred.T * weights) @ centred
    memberships = one_hot(np.unique(labels, return_inverse=True)[1], len(np.unique(labels))) * weights
    shares, sums = memberships.sum(axis=1), memberships @ centred
    within = total - (sums.T / shares) @ sums
    floor = (_FINEST_VARIANCE * np.trace(total) or 1) * np.eye(len(total))
    shrinkage = np.linalg.slogdet(total + floor)[1] - np.linalg.slogdet(within + floor)[1]
    return float(shrinkage + shares @ np.log(shares))


def _numbers_to_try(fewest: int, most: int) -> list[int]:
    """Return every number up to 10, then numbers a tenth or more apart, which is as finely as they can be told."""
    numbers = [2]
    while numbers[-1] < most:
        numbers.append(min(most, numbers[-1] + 1 + numbers[-1] // 10))
    return [number for number in numbers if number >= min(fewest, most)]


def _adjusted_rand(overlaps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the index of each table of shares in a stack, for infinitely many cells."""
    both = (overlaps**2).sum(axis=(1, 2))
    first, second = ((overlaps.sum(axis=axis) ** 2).sum(axis=1) for axis in (1, 2))
    return (both - first * second) / np.maximum((first + second) / 2 - first * second, 1e-12)
