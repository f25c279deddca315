"""Places for the genes and joints of a hypergraph, such that no two labels can overlap."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

_PLACES_A_GENE = 2.5
_MOST_UNSPREAD = 40


def place_genes(
    genes: list[str],
    edges: Iterable[tuple[str, str, float]],
    clusters: Iterable[list[str]],
    cell: tuple[float, float],
) -> NDArray[np.float64]:
    """Return genes x 2: each in its own `cell` of a staggered grid, near its strongest partners."""
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse.csgraph import shortest_path
    from scipy.spatial.distance import cdist

    places = {gene: place for place, gene in enumerate(genes)}
    lengths = np.zeros((len(genes),) * 2)
    groups = list(clusters)
    for source, target, strength in edges:
        lengths[places[source], places[target]] = (2.5 if groups else 1) / np.sqrt(max(strength, 0.05))
    for members in groups:
        for first, second in combinations(members, 2):
            lengths[places[first], places[second]] = 1
    distances = shortest_path(lengths, directed=False)
    apart = np.isinf(distances)
    distances[apart] = 1.2 * max(1.5, np.quantile(distances[~apart], 0.8))
    points = _minimise_stress(distances)
    if len(genes) > _MOST_UNSPREAD:  # a large graph has a dense core, and a few genes far out
        points -= np.median(points, axis=0)
        radii = np.maximum(np.linalg.norm(points, axis=1), 1e-9)
        points *= (np.sqrt(radii.argsort().argsort() + 0.5) / radii)[:, None]

    width, height = cell
    side = np.sqrt(_PLACES_A_GENE * len(genes) * width * height)
    columns, rows = np.meshgrid(np.arange(np.ceil(side / width)), np.arange(np.ceil(side / height)))
    grid = np.column_stack([((columns + rows % 2 / 2) * width).ravel(), (rows * height).ravel()])
    points = (points - points.min(axis=0)) / max(np.ptp(points), 1e-9) * np.ptp(grid, axis=0)
    return grid[linear_sum_assignment(cdist(points, grid, "sqeuclidean"))[1]]


def place_joint(
    target: NDArray[np.float64],
    sources: NDArray[np.float64],
    weights: NDArray[np.float64],
    taken: NDArray[np.float64],
    reach: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return where the lines from `sources` meet: `reach` from the target, clear of the `taken` points.

    The place is on the side of the heavier sources, and such that their lines cross few taken points.
    """
    angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    sources, taken = (sources - target) / reach, (taken - target) / reach
    spokes = sources - ring[:, None]  # places x sources x 2
    lengths = np.maximum(np.linalg.norm(spokes, axis=2), 1e-9)
    offsets = taken - ring[:, None]  # places x taken x 2
    distances = np.linalg.norm(offsets, axis=2)
    along = np.maximum(spokes @ offsets.transpose(0, 2, 1) / lengths[..., None], 0)
    beside = along < lengths[..., None] - 1e-6  # a line may end at its own source
    crossings = (beside * np.exp(np.minimum(along**2 - distances[:, None] ** 2, 0) / 0.3**2)).sum(axis=2)
    crowding = np.exp(-((distances / 0.5) ** 2)).sum(axis=1)
    costs = (lengths + 3 * crossings) @ weights / weights.sum() + 4 * crowding
    return target + ring[costs.argmin()] * reach


def _minimise_stress(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return points in the plane with nearly these distances, the short ones above all (SMACOF)."""
    from scipy.spatial.distance import cdist

    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    # The jitter parts genes that have the same neighbours.
    points = np.random.default_rng(0).normal(0, 0.05, (len(distances), 2))
    points += vectors[:, -2:] * np.sqrt(np.abs(values[-2:]))
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(100):
        pulls = weights * distances / np.maximum(cdist(points, points), 1e-9)
        points = inverse @ (pulls.sum(axis=1)[:, None] * points - pulls @ points)
    return points
