"""Voronoi adjacency in the plane, one cell at a time.

A site's region starts as a large square and is clipped by its bisector with every site that can still reach
it. Regions are independent, so one large section spreads over all cores, and a tie (four sites on a circle)
is just a side of no length, which joins nothing.
"""

import numpy as np
from numpy.typing import NDArray

from hgw._execution.jit import kernel
from hgw._execution.pool import ordered_map, spans

_LEAF = 8
_SITES_A_TASK = 2**15
_X, _Y, _ACROSS = range(3)  # a corner, and the site across the side that starts there


def planar_voronoi(sites: NDArray[np.float64], n_jobs: int | None) -> NDArray[np.int32]:
    """Return the pairs (lower, higher) of distinct `sites`, in `spatial_order`, whose regions share a side."""
    boxes, level_starts = _bounding_boxes(sites)

    def adjacency(part: slice, reach: float, floor: float) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        return _sides(sites, boxes, level_starts, part.start, part.stop, reach, floor)

    reach, floor = 1e6 * float(np.ptp(sites, axis=0).max()), 1e-6
    pairs, sides = adjacency(slice(0, min(len(sites), 1024)), reach, floor)
    square = np.abs(sides - 1) < 0.05
    if square.sum() > max(3, 0.5 * (sides < 10).sum()):
        # A square lattice. Its coordinates are rounded, which opens hairline sides along the diagonals and,
        # far outside, between the spots of a straight border.
        pitch = np.median(np.linalg.norm(sites[pairs[square, 0]] - sites[pairs[square, 1]], axis=1))
        reach, floor = 5 * float(pitch), 0.1
    parts = spans(len(sites), _SITES_A_TASK)
    return np.concatenate(ordered_map(lambda part: adjacency(part, reach, floor)[0], parts, n_jobs=n_jobs))


def _bounding_boxes(sites: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return (low x, low y, high x, high y) of each aligned run of 8, 16, ... sites, level after level."""
    levels: list[NDArray[np.float64]] = []
    low, high, run = sites, sites, _LEAF
    while not levels or len(low) > 1:
        starts = np.arange(0, len(low), run)
        low, high, run = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts), 2
        levels.append(np.hstack([low, high]))
    return np.concatenate(levels), np.cumsum([0, *map(len, levels)])


@kernel
def _sides(
    sites: NDArray[np.float64],
    boxes: NDArray[np.float64],
    level_starts: NDArray[np.intp],
    start: int,
    stop: int,
    reach: float,
    floor: float,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return pairs, and each one's side over its distance, leaving out sides below `floor`."""
    n, top = len(sites), len(level_starts) - 2
    pairs, sides, found = np.empty((4 * n, 2), np.int32), np.empty(4 * n), 0
    region, clipped = np.empty((2 * n + 8, 3)), np.empty((2 * n + 8, 3))
    stack = np.empty((2 * top + 4, 2), np.intp)
    for site in range(start, stop):
        x, y, corners, depth = sites[site, 0], sites[site, 1], 4, 0
        for corner in range(4):
            region[corner, _X] = reach if corner in (0, 3) else -reach
            region[corner, _Y] = reach if corner < 2 else -reach
            region[corner, _ACROSS] = -1 - corner
        for level in range(top - 1, -1, -1):  # the site's own leaf comes off first, then ever larger siblings
            stack[depth, 0], stack[depth, 1] = level, (site // _LEAF >> level) ^ 1
            depth += 1
        stack[depth, 0], stack[depth, 1] = 0, site // _LEAF
        radius = np.inf  # squared distance beyond which no site can clip the region
        while depth >= 0:
            level, node = stack[depth, 0], stack[depth, 1]
            depth -= 1
            box = level_starts[level] + node
            if box >= level_starts[level + 1]:
                continue
            x0, y0, x1, y1 = boxes[box, 0] - x, boxes[box, 1] - y, boxes[box, 2] - x, boxes[box, 3] - y
            if max(x0, -x1, 0.0) ** 2 + max(y0, -y1, 0.0) ** 2 > radius:
                continue
            reaches = level == 0 and node == site // _LEAF
            for corner in range(corners):
                cx, cy = region[corner, _X], region[corner, _Y]
                qx, qy = min(max(cx, x0), x1), min(max(cy, y0), y1)
                reaches |= qx * (2 * cx - qx) + qy * (2 * cy - qy) >= 0
            if not reaches:
                continue
            if level > 0:
                first = level_starts[level - 1] + 2 * node
                near = max(boxes[first, 0] - x, x - boxes[first, 2], boxes[first, 1] - y, y - boxes[first, 3])
                first_is_near = near <= max(x0, -x1, y0, -y1, 0.0)
                stack[depth + 1, 0], stack[depth + 1, 1] = level - 1, 2 * node + first_is_near
                stack[depth + 2, 0], stack[depth + 2, 1] = level - 1, 2 * node + 1 - first_is_near
                depth += 2
                continue
            for place in range(_LEAF):
                other = node * _LEAF + (place ^ site % _LEAF)  # within its own leaf, the nearest first
                if other >= n or other == site:
                    continue
                qx, qy = sites[other, 0] - x, sites[other, 1] - y
                half = 0.5 * (qx * qx + qy * qy)
                if 2 * half > radius:
                    continue
                farthest = 0.0
                for corner in range(corners):
                    farthest = max(farthest, qx * region[corner, _X] + qy * region[corner, _Y])
                if farthest <= half:
                    continue
                kept, radius = 0, 0.0
                was_in = qx * region[corners - 1, _X] + qy * region[corners - 1, _Y] <= half
                across = region[corners - 1, _ACROSS]
                for corner in range(corners):
                    cx, cy = region[corner, _X], region[corner, _Y]
                    is_in = qx * cx + qy * cy <= half
                    if is_in != was_in:
                        # Intersect the two lines: interpolating between far corners would lose the digits.
                        if across >= 0:
                            ax, ay = sites[int(across), 0] - x, sites[int(across), 1] - y
                        else:
                            ax = 2 * reach * ((across == -4) - (across == -2))
                            ay = 2 * reach * ((across == -1) - (across == -3))
                        offset, det = 0.5 * (ax * ax + ay * ay), ax * qy - ay * qx
                        clipped[kept, _X] = (offset * qy - half * ay) / det if det else cx
                        clipped[kept, _Y] = (half * ax - offset * qx) / det if det else cy
                        clipped[kept, _ACROSS] = across if is_in else other
                        kept += 1
                    was_in, across = is_in, region[corner, _ACROSS]
                    clipped[kept, _X], clipped[kept, _Y], clipped[kept, _ACROSS] = cx, cy, across
                    kept += is_in
                corners = kept
                for corner in range(corners):
                    cx, cy = clipped[corner, _X], clipped[corner, _Y]
                    region[corner, _X], region[corner, _Y] = cx, cy
                    region[corner, _ACROSS] = clipped[corner, _ACROSS]
                    radius = max(radius, 4 * (cx * cx + cy * cy))
        for corner in range(corners):
            other, after = int(region[corner, _ACROSS]), corner + 1 if corner + 1 < corners else 0
            if other > site:
                dx, dy = region[after, _X] - region[corner, _X], region[after, _Y] - region[corner, _Y]
                side = np.sqrt(
                    (dx * dx + dy * dy) / ((sites[other, 0] - x) ** 2 + (sites[other, 1] - y) ** 2)
                )
                if side > floor and found < len(pairs):
                    pairs[found, 0], pairs[found, 1], sides[found] = site, other, side
                    found += 1
    return pairs[:found].copy(), sides[:found].copy()
