"""Niches on which many mixtures agree.

One mixture's result hangs on its start and on how many components of the embedding it sees, and the likeliest
of several is often the one that spends a cluster on a few extreme cells. The consensus of the tightest of
many is steadier than any.
"""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from hgw._execution.pool import ordered_map
from hgw._niches.cluster.mixture import Floats, Mixture, fit_mixtures, lloyd, one_hot

SPARE_COMPONENTS = 4
# Numbers of fits, and of those that vote. Stability shows in fits that are merely good; labels that do not hang on
# the seed take the best of many.
TO_JUDGE, TO_DECIDE = (40, 20), (120, 30)

_EXTRA_WIDTHS = (-1, 0, 1, 2)  # the means of k niches span k - 1 dimensions, not always the very first
_RUNS_A_BATCH = 5
_CELLS_A_RUN, _CELLS_A_CLUSTER = 2500, 100
_STARTS = 4


@dataclass(frozen=True)
class Consensus:
    """The mixture that reproduces the agreed niches, and how well single fits agree with them."""

    mixture: Mixture
    stability: float
    """A niche's mean overlap (Jaccard) with its best match in each voting fit, for the least steady niche."""


class Sampler:
    """Weighted samples that favour unusual cells, so that a rare niche is in every one."""

    def __init__(self, embedding: Floats) -> None:
        self._embedding = embedding
        # Along the first component, a sample is stratified and does not depend on the order of the cells.
        self._order = np.argsort(embedding[:, 0])
        energy = np.einsum("ij,ij->i", embedding, embedding)[self._order].astype(np.float64)
        self._chances = 0.5 + 0.5 * energy / (energy.mean() or 1)
        self._cumulative = np.cumsum(self._chances)

    def draw(self, size: int, width: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the first components of up to `size` cells, with weights that make them stand for all."""
        if size >= len(self._order):
            return self._embedding[self._order, :width], np.ones(len(self._order), np.float32)
        marks = (np.arange(size) + random.random(size)) / size * self._cumulative[-1]
        chosen = np.minimum(np.searchsorted(self._cumulative, marks), len(self._order) - 1)
        return self._embedding[self._order[chosen], :width], (1 / self._chances[chosen]).astype(np.float32)


def find_consensus(
    sampler: Sampler, n_clusters: int, effort: tuple[int, int], seed: int, n_jobs: int | None
) -> Consensus:
    """Cluster an embedding whose components come in order of strength."""
    (n_runs, n_voters), size = effort, max(_CELLS_A_RUN, _CELLS_A_CLUSTER * n_clusters)
    random = np.random.default_rng([seed, n_clusters])
    common, weights = sampler.draw(2 * size, n_clusters + SPARE_COMPONENTS, random)

    def batch(task: tuple[int, np.random.Generator]) -> tuple[NDArray[np.intp], Floats]:
        extra, own = task
        fits = fit_mixtures(*sampler.draw(size, n_clusters + extra, own), n_clusters, _RUNS_A_BATCH, own)
        posteriors = fits.posteriors(common)
        spread = np.linalg.slogdet(Mixture.fit(common, weights, posteriors).covariance)[1]
        return posteriors.argmax(axis=1), spread

    tasks = list(zip(cycle(_EXTRA_WIDTHS), random.spawn(n_runs // _RUNS_A_BATCH), strict=False))
    labels, spread = map(np.concatenate, zip(*ordered_map(batch, tasks, n_jobs=n_jobs), strict=True))
    voters = one_hot(labels[np.argsort(spread, kind="stable")[:n_voters]], n_clusters)
    # Through the pool, whose BLAS has one thread, so that the sums are the same wherever this is called from.
    return ordered_map(lambda runs: _agree(runs, common, weights), [voters], n_jobs=1)[0]


def _agree(runs: Floats, points: Floats, weights: Floats) -> Consensus:
    """Cluster the points by their memberships in all `runs`, starting from the runs most like the others."""
    n_runs, n_clusters, _ = runs.shape
    votes = runs.reshape(-1, len(points))
    overlaps = (votes * weights) @ votes.T
    sizes = np.maximum(overlaps.diagonal(), 1e-9)
    centres = (overlaps / sizes[:, None]).reshape(n_runs, n_clusters, -1)
    central = np.argsort(-((centres**2).sum(axis=2) * sizes.reshape(n_runs, -1)).sum(axis=1), kind="stable")
    memberships, scores = lloyd(votes.T, weights, centres[central[:_STARTS]], 3)
    agreed = memberships[scores.argmax()]
    shared = (agreed * weights) @ votes.T
    jaccard = shared / ((agreed @ weights)[:, None] + sizes - shared)
    stability = jaccard.reshape(n_clusters, n_runs, -1).max(axis=2).mean(axis=1).min()
    return Consensus(Mixture.fit(points, weights, agreed), float(stability))
