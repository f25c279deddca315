"""Telling sections that lie on top of each other from fields of view that tile one tissue."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_SAMPLE, _NEIGHBOURS = 5000, 24
_OVERLAPPED_SHARE_OF_GROUP, _OVERLAPPING_SHARE_OF_CELLS = 0.1, 0.01
_BY_CHANCE = 2


def groups_overlap(points: NDArray[np.float64], groups: NDArray[np.integer]) -> bool:
    """Say whether groups of cells share space.

    At the seam between two tiles a cell has strangers on one side. In a stack it has them on all four, and
    as often as not right beside it.
    """
    sample = np.random.default_rng(0).choice(len(points), min(len(points), _SAMPLE), replace=False)
    nearest = np.arange(1, min(len(points), _NEIGHBOURS + 1) + 1)
    neighbours = KDTree(points, balanced_tree=False).query(points[sample], k=nearest)[1]
    strangers = groups[neighbours] != groups[sample, None]
    dx, dy = np.moveaxis(points[neighbours, :2] - points[sample, None, :2], -1, 0)
    quadrants = [
        (strangers & (sx * dx >= 0) & (sy * dy >= 0)).any(axis=1) for sx in (1, -1) for sy in (1, -1)
    ]
    surrounded = np.bincount(groups[sample], weights=np.all(quadrants, axis=0) & strangers[:, :2].any(axis=1))
    sizes = np.bincount(groups[sample])
    overlapped = surrounded > _OVERLAPPED_SHARE_OF_GROUP * sizes + _BY_CHANCE
    return bool(sizes[overlapped].sum() > _OVERLAPPING_SHARE_OF_CELLS * len(sample))
