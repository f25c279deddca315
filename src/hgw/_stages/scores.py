"""How typical of each stage a cell's surroundings are, judged by the other donors alone.

Each stage has a density in the embedding: the mean over its donors of the share of their cells that lie near
a point. Two cells are near if they have the same landmarks, a few hundred random cells, so the cost is
linear. A cell's scores are the stages' densities at its place, without its own donor, scaled to add up to 1.
"""

import numpy as np
from numpy.typing import NDArray

from hgw._execution.pool import ordered_map, spans
from hgw._hypergraph.sections import split_cells
from hgw._stages.sampling import a_member_of_each, cross_groups, donor_weights, sample_evenly

_MOST_LANDMARKS, _FEWEST_CELLS_A_LANDMARK = 512, 20
_NEAREST = 4
_PRIOR = 0.1  # of the whole cohort's density; what no other donor has is then typical of no stage
_CELLS_A_TASK = 2**14


def score_stages(
    points: NDArray[np.float32],
    stages: NDArray[np.integer],
    donors: NDArray[np.integer],
    seed: int,
    n_jobs: int | None,
) -> NDArray[np.float32]:
    """Return cells x stages. Each stage has two donors or more; cells of stage -1 are only scored."""
    near, n_landmarks = _nearest_landmarks(points, donors, seed, n_jobs)
    samples = cross_groups(donors, stages)
    cells = a_member_of_each(samples)
    shares = np.stack(
        [np.bincount(near[rows].ravel(), minlength=n_landmarks) / len(rows) for rows in split_cells(samples)]
    )
    weights = donor_weights(np.bincount(samples))
    membership = (stages[cells, None] == np.arange(stages.max() + 1)) * weights[:, None]
    totals, masses = shares.T @ membership, membership.sum(axis=0)
    prior = _PRIOR * np.average(shares, axis=0, weights=weights)

    scores = np.empty((len(points), len(masses)), np.float32)
    for donor, rows in enumerate(split_cells(donors)):
        own = donors[cells] == donor
        others = (totals - shares[own].T @ membership[own]).clip(0) / (masses - membership[own].sum(axis=0))
        density = (others + prior[:, None]).astype(np.float32)
        at_cells = np.sum([density[column] for column in near[rows].T], axis=0)
        scores[rows] = at_cells / at_cells.sum(axis=1, keepdims=True)
    return scores


def resemblance(
    scores: NDArray[np.float32], stages: NDArray[np.integer], donors: NDArray[np.integer]
) -> NDArray[np.float64]:
    """Return stages x stages: the mean scores of each stage's donors."""
    samples = cross_groups(donors, stages)
    means = np.column_stack([np.bincount(samples, column) / np.bincount(samples) for column in scores.T])
    of_sample = stages[a_member_of_each(samples)]
    return np.stack([means[of_sample == stage].mean(axis=0) for stage in range(scores.shape[1])])


def _nearest_landmarks(
    points: NDArray[np.float32], donors: NDArray[np.integer], seed: int, n_jobs: int | None
) -> tuple[NDArray[np.int16], int]:
    from sklearn.neighbors import NearestNeighbors

    size = np.clip(len(points) // _FEWEST_CELLS_A_LANDMARK, _NEAREST, _MOST_LANDMARKS)
    landmarks = points[sample_evenly(donors, size, np.random.default_rng(seed))]
    index = NearestNeighbors(n_neighbors=_NEAREST, algorithm="brute").fit(landmarks)
    parts = ordered_map(
        lambda rows: index.kneighbors(points[rows], return_distance=False).astype(np.int16),
        spans(len(points), _CELLS_A_TASK),
        n_jobs=n_jobs,
        progress="Scoring cells",
    )
    return np.concatenate(parts), len(landmarks)
