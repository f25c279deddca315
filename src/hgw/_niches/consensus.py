"""Niches on which many mixtures agree.

One mixture's result hangs on its start and on how many components of the embedding it sees, and the likeliest
of several is often the one that spends a cluster on a few extreme cells. Their consensus is steadier than any.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hgw._execution.pool import ordered_map
from hgw._niches.mixture import Floats, Mixture, fit_mixtures, lloyd, one_hot

_BATCHES, _RUNS_A_BATCH = 8, 4
_CELLS_A_RUN, _CELLS_A_CLUSTER = 3000, 100
_STARTS = 8
SPARE_COMPONENTS = 4


@dataclass(frozen=True)
class Consensus:
    """The mixture that reproduces the agreed niches, and how well single fits agree with them."""

    mixture: Mixture
    stability: float
    """The overlap (Jaccard) of a niche with its best match in a single fit: the least over niches of its mean."""


class Sampler:
    """Weighted samples that favour unusual cells, so that a rare niche is in every one."""

    def __init__(self, embedding: Floats) -> None:
        self.embedding = embedding
        # Along the first component, a sample is stratified and does not depend on the order of the cells.
        self._order = np.argsort(embedding[:, 0])
        energy = np.einsum("ij,ij->i", embedding, embedding)[self._order].astype(np.float64)
        self._chances = 0.5 + 0.5 * energy / (energy.mean() or 1)
        self._cumulative = np.cumsum(self._chances)

    def draw(self, size: int, random: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return up to `size` cells' embeddings, with weights that make them stand for all."""
        if size >= len(self._order):
            return self.embedding[self._order], np.ones(len(self._order), np.float32)
        marks = (np.arange(size) + random.random(size)) / size * self._cumulative[-1]
        chosen = np.minimum(np.searchsorted(self._cumulative, marks), len(self._order) - 1)
        return self.embedding[self._order[chosen]], (1 / self._chances[chosen]).astype(np.float32)


def find_consensus(sampler: Sampler, n_clusters: int, seed: int, n_jobs: int | None) -> Consensus:
    """Cluster an embedding whose components come in order of strength."""
    size = max(_CELLS_A_RUN, _CELLS_A_CLUSTER * n_clusters)
    random = np.random.default_rng([seed, n_clusters])
    common, weights = sampler.draw(2 * size, random)
    # The means of k clusters span k - 1 dimensions; they need not be the very first ones.
    widths = np.linspace(n_clusters - 1, n_clusters + SPARE_COMPONENTS, _BATCHES).round().astype(int).clip(1)

    def batch(task: tuple[int, np.random.Generator]) -> NDArray[np.intp]:
        width, own = task
        points, own_weights = sampler.draw(size, own)
        points = np.ascontiguousarray(points[:, :width])
        return fit_mixtures(points, own_weights, n_clusters, _RUNS_A_BATCH, own).scores(common).argmax(axis=1)

    def agree(labels: NDArray[np.intp]) -> Consensus:
        runs = one_hot(labels, n_clusters)
        votes = runs.reshape(-1, len(common))
        overlaps = (votes * weights) @ votes.T
        sizes = np.maximum(overlaps.diagonal(), 1e-9)
        centres = (overlaps / sizes[:, None]).reshape(len(runs), n_clusters, -1)
        central = np.argsort(
            -((centres**2).sum(axis=2) * sizes.reshape(len(runs), -1)).sum(axis=1), kind="stable"
        )
        memberships, scores = lloyd(votes.T, weights, centres[central[:_STARTS]], 5)
        agreed = memberships[scores.argmax()]
        shared = (agreed * weights) @ votes.T
        jaccard = shared / ((agreed @ weights)[:, None] + sizes - shared)
        stability = jaccard.reshape(n_clusters, len(runs), -1).max(axis=2).mean(axis=1).min()
        return Consensus(Mixture.fit(common[:, : widths[-1]], weights, agreed), float(stability))

    labels = np.concatenate(
        ordered_map(batch, list(zip(widths, random.spawn(_BATCHES), strict=True)), n_jobs=n_jobs)
    )
    return ordered_map(agree, [labels], n_jobs=1)[0]
