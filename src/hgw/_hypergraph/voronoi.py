"""Voronoi adjacency in the plane, one cell at a time.

Most regions are found by walking once around the site among a few dozen nearby ones, which has no branches to
mispredict. Where those do not settle it, at borders and gaps, the region starts as a large square and is clipped by
its bisector with every site that can still reach it. Regions are independent, so one large section spreads over all
cores, and a tie (four sites on a circle) is just a side of no length, which joins nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hgw._execution.jit import helper, kernel
from hgw._execution.pool import ordered_map, spans

_LEAF = 8  # sites in the smallest bounding box
_SITES_A_TASK = 2**15
# These decide only which of the two ways finds a region.
_MARGIN = 2.9  # around a leaf, in distances between sites; it settles 19 regions in 20 among random points
_MOST_NEARBY = 128  # a power of two
_MOST_SIDES = 16
_NONE = 2**63 - 1
# A corner of a region, and the site across the side that starts there, all relative to the region's own site.
_X, _Y, _ACROSS, _ACROSS_X, _ACROSS_Y = range(5)


def planar_voronoi(sites: NDArray[np.float64], n_jobs: int | None) -> NDArray[np.int32]:
    """Return the pairs (lower, higher) of distinct `sites`, in `spatial_order`, whose regions share a side."""
    boxes, level_starts = _bounding_boxes(sites)

    def adjacency(part: slice, reach: float, floor: float) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        pairs, sides, found = _sides(sites, boxes, level_starts, part.start, part.stop, reach, floor)
        return pairs[:found].copy(), sides[:found].copy()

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
) -> tuple[NDArray[np.int32], NDArray[np.float64], int]:
    """Return pairs, each one's side over its distance, and their number. Sides below `floor` are left out."""
    n, top = len(sites), len(level_starts) - 2
    pairs, sides, found = np.empty((4 * n, 2), np.int32), np.empty(4 * n), 0
    region, spare = np.empty((n + _MOST_SIDES, 5)), np.empty((n + 4, 5))  # a clip adds at most one corner
    stack, window = np.empty((top + 2, 2), np.intp), np.empty(4)
    nearby, n_nearby = np.empty((3, _MOST_NEARBY + _LEAF)), 0

    for site in range(start, stop):
        x, y, leaf = sites[site, 0], sites[site, 1], site // _LEAF
        if site == start or site % _LEAF == 0:
            n_nearby = _gather(sites, boxes, level_starts, leaf, reach, stack, window, nearby)
        corners = _walk_around(x, y, nearby, n_nearby, window, region)
        if corners:
            found = _add_sides(region, corners, site, floor, pairs, sides, found)
            continue
        corners = 4
        for corner, (dx, dy) in enumerate(((0, 1), (-1, 0), (0, -1), (1, 0))):
            region[corner, _X], region[corner, _Y], region[corner, _ACROSS] = (
                (dx + dy) * reach,
                (dy - dx) * reach,
                -1,
            )
            region[corner, _ACROSS_X], region[corner, _ACROSS_Y] = 2 * dx * reach, 2 * dy * reach
        for level in range(top):  # the site's own leaf comes off first, then ever larger siblings
            stack[top - 1 - level, 0], stack[top - 1 - level, 1] = level, (leaf >> level) ^ 1
        stack[top, 0], stack[top, 1], waiting = 0, leaf, top + 1
        radius = np.inf  # the squared distance beyond which no site can clip the region
        while waiting:
            waiting -= 1
            level, node = stack[waiting, 0], stack[waiting, 1]
            box = level_starts[level] + node
            if box >= level_starts[level + 1]:
                continue
            x0, y0, x1, y1 = boxes[box, 0] - x, boxes[box, 1] - y, boxes[box, 2] - x, boxes[box, 3] - y
            if max(x0, -x1, 0.0) ** 2 + max(y0, -y1, 0.0) ** 2 > radius:
                continue
            if (level, node) != (0, leaf) and not _can_reach(region, x0, y0, x1, y1, corners):
                continue
            if level > 0:
                first = level_starts[level - 1] + 2 * node
                near = max(boxes[first, 0] - x, x - boxes[first, 2], boxes[first, 1] - y, y - boxes[first, 3])
                first_is_near = near <= max(x0, -x1, y0, -y1, 0.0)
                stack[waiting, 0], stack[waiting, 1] = level - 1, 2 * node + first_is_near
                stack[waiting + 1, 0], stack[waiting + 1, 1] = level - 1, 2 * node + 1 - first_is_near
                waiting += 2
                continue
            for place in range(_LEAF):
                other = node * _LEAF + (place ^ site % _LEAF)  # within its own leaf, the nearest first
                if other >= n or other == site:
                    continue
                qx, qy = sites[other, 0] - x, sites[other, 1] - y
                if qx * qx + qy * qy > radius:
                    continue
                clipped = _clip(region, spare, corners, other, qx, qy)
                if clipped:
                    corners, radius = clipped, 0.0
                    for corner in range(corners):
                        radius = max(radius, 4 * (region[corner, _X] ** 2 + region[corner, _Y] ** 2))
        found = _add_sides(region, corners, site, floor, pairs, sides, found)
    return pairs, sides, found


@helper
def _add_sides(
    region: NDArray[np.float64],
    corners: int,
    site: int,
    floor: float,
    pairs: NDArray[np.int32],
    sides: NDArray[np.float64],
    found: int,
) -> int:
    """Add the pairs of a site with higher ones to the `found` ones, and return their new number."""
    for corner in range(corners):
        other, after = int(region[corner, _ACROSS]), corner + 1 if corner + 1 < corners else 0
        dx, dy = region[after, _X] - region[corner, _X], region[after, _Y] - region[corner, _Y]
        side = np.sqrt(
            (dx * dx + dy * dy) / (region[corner, _ACROSS_X] ** 2 + region[corner, _ACROSS_Y] ** 2)
        )
        pairs[found, 0], pairs[found, 1], sides[found] = site, other, side
        found += (other > site) & (side > floor) & (found + 1 < len(pairs))
    return found


@helper
def _gather(
    sites: NDArray[np.float64],
    boxes: NDArray[np.float64],
    level_starts: NDArray[np.intp],
    leaf: int,
    reach: float,
    stack: NDArray[np.intp],
    window: NDArray[np.float64],
    nearby: NDArray[np.float64],
) -> int:
    """Set a `window` around a leaf, and list the x, y and number of all sites in it. Return 0 if they are too many."""
    top = len(level_starts) - 2
    around = level_starts[min(2, top)] + (
        leaf >> min(2, top)
    )  # the four leaves that show how dense the sites are
    area = (boxes[around, 2] - boxes[around, 0]) * (boxes[around, 3] - boxes[around, 1])
    margin = _MARGIN * np.sqrt(area / (4 * _LEAF))
    x0, y0, x1, y1 = (
        boxes[leaf, 0] - margin,
        boxes[leaf, 1] - margin,
        boxes[leaf, 2] + margin,
        boxes[leaf, 3] + margin,
    )
    if max(x1 - x0, y1 - y0) > 2 * reach:
        return 0
    window[0], window[1], window[2], window[3] = x0, y0, x1, y1
    stack[0, 0], stack[0, 1], waiting, count = top, 0, 1, 0
    while waiting:
        waiting -= 1
        level, node = stack[waiting, 0], stack[waiting, 1]
        if level > 0:
            for child in range(2 * node, min(2 * node + 2, level_starts[level] - level_starts[level - 1])):
                box = level_starts[level - 1] + child
                stack[waiting, 0], stack[waiting, 1] = level - 1, child
                waiting += (
                    (boxes[box, 0] <= x1)
                    & (boxes[box, 2] >= x0)
                    & (boxes[box, 1] <= y1)
                    & (boxes[box, 3] >= y0)
                )
            continue
        for other in range(node * _LEAF, min(node * _LEAF + _LEAF, len(sites))):
            x, y = sites[other, 0], sites[other, 1]
            nearby[0, count], nearby[1, count], nearby[2, count] = x, y, other
            count += (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)
        if count > _MOST_NEARBY:
            return 0
    while count % 16:  # whole vector registers; no comparison with NaN holds
        nearby[0, count] = np.nan
        count += 1
    return count


@helper
def _walk_around(
    x: float,
    y: float,
    nearby: NDArray[np.float64],
    n_nearby: int,
    window: NDArray[np.float64],
    region: NDArray[np.float64],
) -> int:
    """Fill in the region of the site at x, y. Return its corners, or 0 if a site outside the window could cut it.

    The nearest site is a neighbour. From each neighbour p, the next is the q whose bisector meets that of p first.
    """
    best = _NONE
    for i in range(np.uint64(n_nearby)):
        distance = (nearby[0, i] - x) ** 2 + (nearby[1, i] - y) ** 2
        best = min(best, _sort_key(distance, i) if distance > 0 else _NONE)
    if best == _NONE:
        return 0
    first = current = best & (_MOST_NEARBY - 1)
    for side in range(_MOST_SIDES - 1):
        at_x, at_y, best = nearby[0, current], nearby[1, current], _NONE
        px, py = at_x - x, at_y - y
        for i in range(np.uint64(n_nearby)):
            dx, dy = nearby[0, i] - at_x, nearby[1, i] - at_y
            turn = px * dy - py * dx
            key = _sort_key(((px + dx) * dx + (py + dy) * dy) / turn, i)
            best = min(best, key if turn > 0 else _NONE)
        if best == _NONE:
            return 0
        region[side, _ACROSS], region[side, _ACROSS_X], region[side, _ACROSS_Y] = nearby[2, current], px, py
        current = best & (_MOST_NEARBY - 1)
        dx, dy = nearby[0, current] - at_x, nearby[1, current] - at_y
        along = ((px + dx) * dx + (py + dy) * dy) / (px * dy - py * dx)
        cx, cy = 0.5 * (px - along * py), 0.5 * (py + along * px)
        # Only a site within this corner's circle could cut it off.
        room = min(x + cx - window[0], y + cy - window[1], window[2] - x - cx, window[3] - y - cy)
        if not np.sqrt(cx * cx + cy * cy) < room:
            return 0
        after = 0 if current == first else side + 1
        region[after, _X], region[after, _Y] = cx, cy
        if current == first:
            return side + 1
    return 0


@helper
def _sort_key(value: float, place: Any) -> Any:
    """Return an integer that sorts like `value` and ends in its `place`: vector registers find the least of those."""
    bits = np.float64(value).view(np.int64)
    return (bits ^ (bits >> 63 & _NONE)) & -_MOST_NEARBY | np.int64(place)


@helper
def _can_reach(region: NDArray[np.float64], x0: float, y0: float, x1: float, y1: float, corners: int) -> bool:
    """Say whether a point of the box is nearer to some corner than the site, at the origin, is."""
    reaches = False
    for corner in range(corners):
        cx, cy = region[corner, _X], region[corner, _Y]
        qx, qy = min(max(cx, x0), x1), min(max(cy, y0), y1)
        reaches |= qx * (2 * cx - qx) + qy * (2 * cy - qy) >= 0
    return reaches


@helper
def _clip(
    region: NDArray[np.float64], spare: NDArray[np.float64], corners: int, other: int, qx: float, qy: float
) -> int:
    """Cut off what is nearer to q, and return the new number of corners, or 0 if nothing changed."""
    half, farthest, last = 0.5 * (qx * qx + qy * qy), -np.inf, 0
    for corner in range(corners):
        spare[corner, _X] = depth = qx * region[corner, _X] + qy * region[corner, _Y]
        last, farthest = corner if depth > farthest else last, max(depth, farthest)
    if farthest <= half:
        return 0
    # One unbroken run of corners goes, whatever rounding says of the others.
    before, after, kept = (
        last - 1 if last else corners - 1,
        last + 1 if last + 1 < corners else 0,
        corners - 1,
    )
    while kept > 1 and spare[before, _X] > half:
        before, kept = before - 1 if before else corners - 1, kept - 1
    while kept > 1 and spare[after, _X] > half:
        last, after, kept = after, after + 1 if after + 1 < corners else 0, kept - 1
    for corner in range(kept + 1):
        for field in range(5):
            spare[corner, field] = region[last + corner - corners * (last + corner >= corners), field]
    spare[0, _X], spare[0, _Y] = _crossing(region, last, after, qx, qy)
    spare[kept + 1, _X], spare[kept + 1, _Y] = _crossing(region, before, before, qx, qy)
    spare[kept + 1, _ACROSS], spare[kept + 1, _ACROSS_X], spare[kept + 1, _ACROSS_Y] = other, qx, qy
    for corner in range(kept + 2):
        for field in range(5):
            region[corner, field] = spare[corner, field]
    return kept + 2


@helper
def _crossing(
    region: NDArray[np.float64], side: int, inside: int, qx: float, qy: float
) -> tuple[float, float]:
    """Return where a side meets the bisector with q, from the two lines: the corners may be very far away."""
    ax, ay = region[side, _ACROSS_X], region[side, _ACROSS_Y]
    a, q, det = 0.5 * (ax * ax + ay * ay), 0.5 * (qx * qx + qy * qy), ax * qy - ay * qx
    if det == 0:
        return region[inside, _X], region[inside, _Y]
    return (a * qy - q * ay) / det, (q * ax - a * qx) / det
