"""From an embedding to niches, with a model that can label new cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from hgw._execution.pool import ordered_map, spans
from hgw._niches.cluster import methods
from hgw._niches.cluster.borders import least_offset
from hgw._niches.cluster.consensus import SPARE_COMPONENTS, TO_DECIDE, TO_JUDGE, Sampler, find_consensus
from hgw._niches.cluster.mixture import Floats, Mixture, one_hot
from hgw._niches.cluster.tree import Tree, grow_tree

METHODS = ("consensus", "spectral", "gmm", "kmeans", "leiden")

_STABLE, _NEARLY_AS_STABLE = 0.8, 0.05
# Smoothing puts the cells of a border on the line between its two niches, or about this far off.
_BORDER = 0.1


@dataclass(frozen=True)
class Niches:
    """Labels from 0, the largest niche, upwards, and what is known about them."""

    labels: NDArray[np.intp]
    confidence: NDArray[np.float32]
    mixture: Mixture
    largest_distance: float
    """The distance to the nearest niche of all but one cell in a thousand; see `assign`."""
    tree: Tree


def measure_stability(
    embedding: Floats, candidates: range, seed: int, n_jobs: int | None
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the stability with each number of niches, and whether one of them is only the border of two."""
    sampler = Sampler(embedding)
    some = sampler.draw(methods.MODEL_SAMPLE, candidates[-1] + SPARE_COMPONENTS, np.random.default_rng(seed))

    def judge(n_clusters: int) -> tuple[float, float]:
        consensus = find_consensus(sampler, n_clusters, TO_JUDGE, seed, n_jobs)
        return consensus.stability, least_offset(consensus.mixture, *some)

    stability, offset = np.transpose(
        ordered_map(judge, candidates, n_jobs=n_jobs, progress="Numbers of niches")
    )
    is_steadiest = stability >= stability.max() - _NEARLY_AS_STABLE
    return stability, offset < np.where(is_steadiest, _BORDER, 2 * _BORDER)


def most_stable(candidates: range, stability: NDArray[np.float64], has_border: NDArray[np.bool_]) -> int:
    """Return the largest number that is stable, or nearly as stable as the best: coarse splits are for free."""
    stability = np.where(has_border, -1, stability)
    enough = min(_STABLE, stability.max() - _NEARLY_AS_STABLE)
    return candidates[int(np.flatnonzero(stability >= enough)[-1])]


def find_niches(
    embedding: Floats,
    n_clusters: int | None,
    method: str,
    resolution: float | None,
    seed: int,
    n_jobs: int | None,
) -> Niches:
    """Cluster an embedding whose components come in order of strength. Only Leiden can do without a number."""
    points = (
        embedding
        if n_clusters is None
        else np.ascontiguousarray(embedding[:, : n_clusters + SPARE_COMPONENTS])
    )
    mixture = None
    if n_clusters == 1:
        labels = np.zeros(len(points), np.intp)
    elif method == "leiden" or n_clusters is None:
        labels = methods.predict_all(methods.leiden(points, n_clusters, seed, resolution), points, n_jobs)
    elif method == "consensus":
        mixture = agreed = find_consensus(Sampler(points), n_clusters, TO_DECIDE, seed, n_jobs).mixture
        labels = methods.predict_all(lambda block: agreed.scores(block).argmax(axis=0), points, n_jobs)
    else:
        labels = methods.predict_all(
            getattr(methods, method)(points, n_clusters, seed % 2**32), points, n_jobs
        )
    labels, kept = by_size(labels)
    some = slice(None, None, 1 + len(points) // methods.MODEL_SAMPLE)
    if mixture is None:
        chosen = np.union1d(np.arange(len(points))[some], np.unique(labels, return_index=True)[1])
        mixture = Mixture.fit(
            points[chosen], np.ones(len(chosen), np.float32), one_hot(labels[chosen], len(kept))
        )
    else:
        mixture = Mixture(mixture.shares[kept], mixture.means[kept], mixture.covariance)

    def own_posterior(rows: slice) -> Floats:
        return np.take_along_axis(mixture.posteriors(points[rows]), labels[None, rows], axis=0)[0]

    confidence = np.concatenate(
        ordered_map(own_posterior, spans(len(points), methods.CELLS_A_TASK), n_jobs=n_jobs)
    )
    largest_distance = float(np.quantile(assign(mixture, points[some], n_jobs)[2], 0.999))
    return Niches(labels, confidence, mixture, largest_distance, grow_tree(points, labels))


def assign(
    mixture: Mixture, embedding: Floats, n_jobs: int | None
) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Return each cell's likeliest niche, its probability, and the Mahalanobis distance to that niche."""
    root = np.linalg.cholesky(mixture.covariance)

    def block(rows: slice) -> tuple[NDArray[np.intp], Floats, Floats]:
        points = embedding[rows, : len(root)]
        posteriors = mixture.posteriors(points)
        labels = posteriors.argmax(axis=0)
        whitened = solve_triangular(root, (points - mixture.means[labels]).T, lower=True)
        return labels, posteriors.max(axis=0), np.linalg.norm(whitened, axis=0)

    parts = ordered_map(block, spans(len(embedding), methods.CELLS_A_TASK), n_jobs=n_jobs)
    labels, confidence, distance = map(np.concatenate, zip(*parts, strict=True))
    return labels, confidence, distance


def by_size(labels: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return labels that number the clusters with cells from the largest down, and each one's old number."""
    sizes = np.bincount(labels)
    order = np.argsort(-sizes, kind="stable")
    return np.argsort(order)[labels], order[: np.count_nonzero(sizes)]
