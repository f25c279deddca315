"""How far each cell lies from the border of a niche."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from hgw._execution.pool import count_workers

# The shares of the cells that the default bins cover. Most cells outside a niche are too far away to feel it.
_SHOWN_INSIDE = 0.95
_SHOWN_OUTSIDE = 0.75


def signed_distances(
    points: NDArray[np.float64],
    inside: NDArray[np.bool_],
    sections: Sequence[NDArray[np.intp]],
    n_jobs: int | None,
) -> NDArray[np.float64]:
    """Return each cell's distance to the border in its section: negative `inside`, and NaN without a border.

    The border runs midway between the cells that face each other across it. So a cell's distance is that to the nearest
    cell on the other side, less half of that cell's own distance to the first side.
    """
    distances, workers = np.full(len(points), np.nan), count_workers(n_jobs)
    for cells in sections:
        inner, outer = cells[inside[cells]], cells[~inside[cells]]
        if len(inner) and len(outer):
            to_outer, facing_outer = KDTree(points[outer]).query(points[inner], workers=workers)
            to_inner, facing_inner = KDTree(points[inner]).query(points[outer], workers=workers)
            distances[inner] = to_inner[facing_outer] / 2 - to_outer
            distances[outer] = to_inner - to_outer[facing_inner] / 2
    return distances


def default_edges(distances: NDArray[np.float64], n_bins: int) -> NDArray[np.float64]:
    """Return about `n_bins` bins of one round width, with an edge at 0, that cover the cells near the border."""
    inside = np.quantile(-distances[distances <= 0], _SHOWN_INSIDE) if (distances <= 0).any() else 0
    outside = np.quantile(distances[distances > 0], _SHOWN_OUTSIDE) if (distances > 0).any() else 0
    least = (inside + outside) / n_bins or 1
    widths = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    width = widths[np.abs(np.log(widths / least)).argmin()]
    return width * np.arange(-np.ceil(inside / width), np.floor(outside / width) + 2)
