"""From an embedding to niches, with a model that can label new cells."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.optimize import linear_sum_assignment

from hgw._execution.pool import ordered_map, spans
from hgw._niches.cluster.components import Components
from hgw._niches.cluster.consensus import SPARE_COMPONENTS, Sampler, fit_many
from hgw._niches.cluster.evening import Evening, evened
from hgw._niches.cluster.mixture import CELLS_A_TASK, Floats, Labeller, Mixture, one_hot
from hgw._niches.cluster.tree import Tree, grow_tree

_MODEL_SAMPLE = 20_000  # cells from which a model of the niches is fitted
_RIVAL_FITS = 20  # single mixtures, fitted to see which cells another start would move
_RIVALS = 12  # the tightest of those; a cell that one of them moves gets a confidence below 0.92


@dataclass(frozen=True)
class Model:
    """What gives any cell in the embedding a niche and a confidence."""

    mixture: Mixture
    rivals: Mixture | None
    """A stack of single fits, their clusters numbered like the niches that they overlap most."""
    evening: Evening | None
    """What is done to the embedding first. The mixtures, and the methods below, take the result."""

    def confidence(self, points: Floats, labels: NDArray[np.integer]) -> Floats:
        """Return the probability of each point's label, times the share of the rivals that give it too."""
        confidence = self.mixture.posteriors(points)[labels, np.arange(len(points))]
        if self.rivals is None:
            return confidence
        scores = self.rivals.scores(points)
        agrees = scores[:, labels, np.arange(len(points))] == scores.max(axis=1)
        return confidence * agrees.mean(axis=0, dtype=confidence.dtype)

    def distances(self, points: Floats, labels: NDArray[np.intp]) -> Floats:
        """Return each point's Mahalanobis distance to its niche."""
        root = np.linalg.cholesky(self.mixture.covariance)
        offsets = points[:, : len(root)] - self.mixture.means[labels]
        return np.linalg.norm(solve_triangular(root, offsets.T, lower=True), axis=0)


@dataclass(frozen=True)
class Niches:
    """Labels from 0, the largest niche, upwards, and what is known about them."""

    labels: NDArray[np.intp]
    confidence: NDArray[np.float32]
    model: Model
    largest_distance: float
    """The distance to the likeliest niche of all but one cell in a thousand."""
    tree: Tree


def leading_components(embedding: Floats, n_clusters: int) -> Floats:
    """Return the components in which `n_clusters` niches are sought."""
    return embedding[:, : n_clusters + SPARE_COMPONENTS]


def describe_niches(
    embedding: Floats,
    evening: Evening | None,
    labeller: Labeller | None,
    width: int,
    seed: int,
    n_jobs: int | None,
) -> Niches:
    """Label all cells from the first `width` components of an evened `embedding`; with no `labeller`, as one niche."""
    points, tasks = embedding[:, :width], spans(len(embedding), CELLS_A_TASK)
    labels = np.zeros(len(points), np.intp)
    if labeller is not None:
        parts = ordered_map(
            lambda rows: labeller.predict(points[rows].astype(np.float64)), tasks, n_jobs=n_jobs
        )
        labels = np.concatenate(parts)
    labels, kept = by_size(labels)
    some = np.arange(0, len(points), 1 + len(points) // _MODEL_SAMPLE)
    if isinstance(labeller, Mixture):
        mixture = Mixture(labeller.shares[kept], labeller.means[kept], labeller.covariance)
    else:
        some = np.union1d(some, np.unique(labels, return_index=True)[1])
        mixture = Mixture.fit(points[some], np.ones(len(some), np.float32), one_hot(labels[some], len(kept)))
    sampler = Sampler(embedding)
    model = Model(mixture, _fit_rivals(sampler, mixture, seed, n_jobs), evening)
    confidence = ordered_map(
        lambda rows: model.confidence(embedding[rows], labels[rows]), tasks, n_jobs=n_jobs
    )
    distances = model.distances(points[some], mixture.predict(points[some]))

    largest_distance = float(np.quantile(distances, 0.999))
    return Niches(labels, np.concatenate(confidence), model, largest_distance, grow_tree(embedding, labels))


def extend_niches(
    niches: Niches,
    fitted_on: Floats,
    labeller: Labeller | None,
    width: int,
    cells: Components,
    n_jobs: int | None,
) -> Niches:
    """Give all `cells` the `niches` that `describe_niches` found in some of them, and number those by size again."""
    model, tree = niches.model, replace(niches.tree, leaves=np.empty(0, np.intp))
    niche_of_cluster = {}
    if labeller is not None:
        examples = fitted_on[np.unique(niches.labels, return_index=True)[1], :width].astype(np.float64)
        niche_of_cluster = {cluster: niche for niche, cluster in enumerate(labeller.predict(examples))}

    def block(points: Floats, _: int) -> tuple[NDArray[np.int16], Floats, NDArray[np.integer]]:
        points, labels = evened(points, model.evening), np.zeros(len(points), np.int16)
        if labeller is not None:
            clusters = labeller.predict(points[:, :width].astype(np.float64))
            known = [niche_of_cluster.get(cluster, -1) for cluster in range(clusters.max() + 1)]
            labels = np.array(known, np.int16)[clusters]
            if (is_stray := labels < 0).any():  # in a cluster that none of the fitted cells was in
                labels[is_stray] = model.mixture.predict(points[is_stray])
        return labels, model.confidence(points, labels), tree.leaves_of(points, labels)

    parts = cells.map(block, n_jobs=n_jobs, progress="Labelling cells")
    labels, confidence, leaves = map(np.concatenate, zip(*parts, strict=True))
    labels, order = by_size(labels)

    def renumbered(mixture: Mixture) -> Mixture:
        return Mixture(mixture.shares[..., order], mixture.means[..., order, :], mixture.covariance)

    model = replace(
        model, mixture=renumbered(model.mixture), rivals=model.rivals and renumbered(model.rivals)
    )
    return Niches(labels, confidence, model, niches.largest_distance, Tree(leaves, tree.linkage))


def assign(model: Model, embedding: Floats, n_jobs: int | None) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Return each cell's likeliest niche, the confidence in it, and the Mahalanobis distance to it."""

    def block(rows: slice) -> tuple[NDArray[np.intp], Floats, Floats]:
        points = evened(embedding[rows], model.evening)
        labels = model.mixture.predict(points)
        return labels, model.confidence(points, labels), model.distances(points, labels)

    parts = ordered_map(block, spans(len(embedding), CELLS_A_TASK), n_jobs=n_jobs)
    labels, confidence, distance = map(np.concatenate, zip(*parts, strict=True))
    return labels, confidence, distance


def by_size(labels: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return labels that number the clusters with cells from the largest down, and each one's old number."""
    sizes = np.bincount(labels)
    order = np.argsort(-sizes, kind="stable")
    return np.argsort(order)[labels], order[: np.count_nonzero(sizes)]


def _fit_rivals(sampler: Sampler, mixture: Mixture, seed: int, n_jobs: int | None) -> Mixture | None:
    """Return what other fits make of the cells: the mixture alone is sure even where its borders are arbitrary."""
    if (n_clusters := len(mixture.shares)) == 1:
        return None
    fits = fit_many(sampler, n_clusters, _RIVAL_FITS, np.random.default_rng([seed, n_clusters, 1]), n_jobs)
    missing = max(0, mixture.means.shape[1] - fits.points.shape[1])
    niches = one_hot(mixture.predict(np.pad(fits.points, [(0, 0), (0, missing)])), n_clusters)
    aligned = [
        memberships[linear_sum_assignment(overlaps, maximize=True)[1]]
        for memberships, overlaps in zip(fits.memberships[:_RIVALS], fits.overlaps(niches), strict=False)
    ]
    return Mixture.fit(fits.points, fits.weights, np.array(aligned))
