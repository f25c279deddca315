"""The outlines of patches: the union of their cells' Voronoi regions, cut off at the edge of the tissue."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree, Voronoi

_NEIGHBOURS = 6  # the lengths below are in units of the distance to this neighbour, the last of a first ring
_DIRECTIONS = 8  # in which each cell looks for a gap; more would round the outline, at more cost
_GAP = 1.5  # the radius of an empty disc that randomly placed cells leave about once in a million
_MARKER = 0.7  # an edge half way to a marker this far off gives an outer cell an inner one's room
_SPARSEST = 2  # times the section's median, so that a stray cell claims no more than its own surroundings


def outline_patches(points: NDArray[np.float64], patches: NDArray[np.integer]) -> dict[int, object]:
    """Return a polygon or multipolygon for each patch of one section. Cells of patch -1 belong to none.

    Of several cells at one position, the first decides; a patch made only of the others has no outline.
    """
    import shapely

    points, first = np.unique(points, axis=0, return_index=True)
    if len(points) < 2:  # nothing gives a lone cell a size
        return {}
    origin = points.mean(axis=0)
    points = points - origin
    markers = _mark_gaps(points)
    sites = np.concatenate([points, markers])
    owners = np.concatenate([patches[first], np.full(len(markers), -1)])

    diagram = Voronoi(sites)
    borders = np.flatnonzero(np.ptp(owners[diagram.ridge_points], axis=1))
    if len(borders) == 0:
        return {}
    ends = diagram.vertices[[diagram.ridge_vertices[ridge] for ridge in borders]]
    # Rounding joins corners that are one but for floating-point error, as on a lattice.
    grid = 2.0 ** np.floor(np.log2(1e-9 * max(np.abs(sites).max(), np.abs(origin).max() * 1e-5)))
    lines = shapely.union_all(shapely.linestrings(ends + origin), grid_size=grid)
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(lines)))
    inside = shapely.get_coordinates(shapely.point_on_surface(faces)) - origin
    patch_of_face = owners[KDTree(sites).query(inside)[1]]
    parts: dict[int, list[object]] = {}
    for patch, face in zip(patch_of_face.tolist(), faces, strict=True):
        parts.setdefault(patch, []).append(face)
    parts.pop(-1, None)
    return {patch: own[0] if len(own) == 1 else shapely.union_all(own) for patch, own in parts.items()}


def _mark_gaps(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return sites just outside the tissue and within its holes, and four far off that bound every cell."""
    tree = KDTree(points)
    reach = tree.query(points, [min(_NEIGHBOURS + 1, len(points))])[0][:, 0]
    if len(points) <= 2 * _NEIGHBOURS:
        reach = 1.5 * tree.query(points, [2])[0][:, 0]
    reach = np.clip(reach, np.median(reach), _SPARSEST * np.median(reach))
    markers = [2 * (np.abs(points).max() + reach.max()) * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])]
    for angle in 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS:
        steps = reach[:, None] * [np.cos(angle), np.sin(angle)]
        faces_gap = tree.query(points + _GAP * steps)[0] > (1 - 1e-6) * _GAP * reach
        markers.append((points + _MARKER * steps)[faces_gap])
    return np.unique(np.concatenate(markers), axis=0)
