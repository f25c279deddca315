"""Nested levels of niches: those found are merged upwards and split downwards into one tree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import cut_tree
from scipy.spatial.distance import pdist, squareform
from scipy.special import entr

from hgw._execution.pool import spans
from hgw._niches.cluster.mixture import CELLS_A_TASK, Floats, Mixture, lloyd, one_hot

_FINER_BY = 3  # the tree has this many leaves for each niche,
_MOST_SPLITS = 30  # but no more than this many beyond the niches
_LADDER = (0.5, 1, 1.5, 2, 3)  # the levels to look at, as multiples of the number of niches
_MERGE_SAMPLE = 20_000  # cells from which the niches' means and covariance are taken
_SPLIT_SAMPLE = 1000  # cells from which a split is fitted
_SMALLEST_TO_SPLIT = 20  # cells; halves of fewer would be noise


@dataclass(frozen=True)
class Tree:
    """Each cell's leaf, and the merges of the leaves in the form of SciPy's `linkage`."""

    leaves: NDArray[np.intp]
    linkage: NDArray[np.float64]
    splits: tuple[tuple[int, Floats, float], ...] = ()
    """For each leaf beyond the niches: the leaf that it was split from, and the plane between the two."""

    def leaves_of(self, points: Floats, labels: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return the leaves of other `points` than the tree was grown on, given their niches."""
        leaves, n_niches = labels.copy(), len(self.linkage) + 1 - len(self.splits)
        if self.splits:
            sources, normals, thresholds = map(np.array, zip(*self.splits, strict=True))
            for split, is_beyond in enumerate(normals @ points.T > thresholds[:, None]):
                leaves[(leaves == sources[split]) & is_beyond] = n_niches + split
        return leaves


@dataclass(frozen=True)
class _Split:
    """A way to cut a leaf in two."""

    gain: float
    """The fall in the sum of squares."""
    cost: float
    """The cells times the entropy of their sides. Halving an even region gains about this much."""
    normal: Floats
    threshold: float


def grow_tree(points: Floats, labels: NDArray[np.intp]) -> Tree:
    """Return a tree with up to three times as many leaves as there are `labels`, which are one of its levels.

    Distances are in units of the spread within niches, as they are for a fresh fit. A node's height is the share
    of the variance that is lost by merging up to it.
    """
    n_leaves = n_niches = int(labels.max()) + 1
    members = [np.flatnonzero(labels == niche) for niche in range(n_niches)]
    some = np.concatenate([cells[:: 1 + len(points) // _MERGE_SAMPLE] for cells in members])
    model = Mixture.fit(points[some], np.ones(len(some), np.float32), one_hot(labels[some], n_niches))
    whitening = np.linalg.inv(np.linalg.cholesky(model.covariance)).T.astype(np.float32)
    upwards = _ward(model.means @ whitening, np.bincount(labels))
    halves, downwards = [_halve(points, cells, whitening) for cells in members], []
    splits = []
    while n_leaves < n_niches + min((_FINER_BY - 1) * n_niches, _MOST_SPLITS):
        leaf = int(np.argmax([split.gain - split.cost for split in halves]))
        split, cells = halves[leaf], members[leaf]
        side = np.concatenate(
            [points[cells[run]] @ split.normal > split.threshold for run in spans(len(cells), CELLS_A_TASK)]
        )
        if side.all() or not side.any():
            break
        members.append(cells[side])
        members[leaf] = cells[~side]
        halves.append(_halve(points, members[-1], whitening))
        halves[leaf] = _halve(points, members[leaf], whitening)
        downwards.append((leaf, n_leaves, split.gain))
        splits.append((leaf, split.normal, split.threshold))
        n_leaves += 1
    leaves = np.empty_like(labels)
    for leaf, cells in enumerate(members):
        leaves[cells] = leaf
    total = float((points[some] @ whitening).var(axis=0, dtype=np.float64).sum()) * len(points)
    return Tree(leaves, _linkage([*downwards[::-1], *upwards], n_leaves, total or 1), tuple(splits))


def cut(linkage: NDArray[np.float64], n_clusters: int) -> NDArray[np.intp]:
    """Return each leaf's cluster at the level that has `n_clusters`."""
    return np.arange(n_clusters) if n_clusters == len(linkage) + 1 else cut_tree(linkage, n_clusters)[:, 0]


def ladder(linkage: NDArray[np.float64], n_niches: int) -> list[int]:
    """Return the numbers of niches at a few levels around `n_niches`, from coarse to fine."""
    levels = {min(int(np.ceil(factor * n_niches)), len(linkage) + 1) for factor in _LADDER}
    return [1] if n_niches == 1 else sorted(levels - {1})


def merge_down(points: Floats, labels: NDArray[np.intp], n_clusters: int) -> NDArray[np.intp]:
    """Join clusters by Ward's criterion until there are `n_clusters`."""
    sizes = np.bincount(labels)
    means = np.array([points[labels == label].mean(axis=0) for label in range(len(sizes))])
    into = np.arange(len(sizes))
    for kept, joined, _ in _ward(means, sizes)[: len(sizes) - n_clusters]:
        into[into == joined] = kept
    return into[labels]


def _ward(means: Floats, sizes: NDArray[np.integer]) -> list[tuple[int, int, float]]:
    """Return the merges (kept, joined, cost) of clusters that already have sizes, which SciPy's cannot take."""
    means, weights = means.astype(np.float64), sizes.astype(np.float64)
    alive, merges = list(range(len(sizes))), []
    while len(alive) > 1:
        distances = squareform(pdist(means[alive], "sqeuclidean"))
        costs = distances / (1 / weights[alive, None] + 1 / weights[alive])
        np.fill_diagonal(costs, np.inf)
        kept, joined = (alive[index] for index in np.unravel_index(costs.argmin(), costs.shape))
        means[kept] = np.average(means[[kept, joined]], axis=0, weights=weights[[kept, joined]])
        weights[kept] += weights[joined]
        alive.remove(joined)
        merges.append((kept, joined, float(costs.min())))
    return merges


def _halve(points: Floats, cells: NDArray[np.intp], whitening: Floats) -> _Split:
    """Split the cells by 2-means."""
    sample = points[cells[:: 1 + len(cells) // _SPLIT_SAMPLE]] @ whitening
    mean = sample.mean(axis=0)
    centred, weights = sample - mean, np.ones(len(sample), np.float32)
    if len(cells) >= _SMALLEST_TO_SPLIT and centred.any():
        axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        memberships = lloyd(centred, weights, np.stack([-axis, axis]), 10)[0]
        sizes = memberships.sum(axis=1)
        if sizes.all():
            low, high = memberships @ sample / sizes[:, None]
            gain = sizes.prod() / len(sample) ** 2 * len(cells) * ((high - low) ** 2).sum()
            cost = len(cells) * entr(sizes / len(sample)).sum()
            return _Split(float(gain), cost, whitening @ (high - low), float((high - low) @ (high + low) / 2))
    return _Split(0.0, np.inf, np.zeros_like(mean), 0.0)


def _linkage(merges: list[tuple[int, int, float]], n_leaves: int, total: float) -> NDArray[np.float64]:
    node, count, height, rows = list(range(n_leaves)), [1] * n_leaves, 0.0, []
    for step, (kept, joined, cost) in enumerate(merges):
        height += cost / total + 1e-12  # equal heights would leave the order of the levels open
        count[kept] += count[joined]
        rows.append((node[kept], node[joined], height, count[kept]))
        node[kept] = n_leaves + step
    return np.array(rows, dtype=np.float64).reshape(-1, 4)
