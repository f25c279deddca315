"""An order of cells in which neighbours in space are neighbours in memory."""

import numpy as np
from numpy.typing import NDArray

from hgw._execution.jit import helper, kernel
from hgw._execution.pool import ordered_map, spans

_CELLS_A_TASK = 2**17


def spatial_order(points: NDArray[np.float64], n_jobs: int | None) -> NDArray[np.intp]:
    """Return the order of the leaves of a k-d tree that splits at powers of two.

    Every aligned run of 2, 4, 8, ... cells is then a compact patch. The sums in `plan` share work within such
    runs, and `voronoi` searches their bounding boxes.
    """
    axes, order = np.array(points.T, dtype=np.float64, order="C"), np.arange(len(points))
    _split(axes, order, 0, len(order), _CELLS_A_TASK)
    runs = spans(len(order), _CELLS_A_TASK)
    ordered_map(lambda run: _split(axes, order, run.start, run.stop, 2), runs, n_jobs=n_jobs)
    return order


@kernel
def _split(axes: NDArray[np.float64], order: NDArray[np.intp], first: int, last: int, leaf: int) -> None:
    size = 1
    while size < last - first:
        size *= 2
    while size > leaf:
        for start in range(first, last - size // 2, size):
            stop = min(start + size, last)
            _select(axes, order, _longest_axis(axes, start, stop), start, stop, start + size // 2)
        size //= 2


@helper
def _longest_axis(axes: NDArray[np.float64], start: int, stop: int) -> int:
    longest, best = 0, -1.0
    step = 1 + (stop - start) // 64
    for axis in range(len(axes)):
        low = high = axes[axis, start]
        for i in range(start, stop, step):
            low, high = min(low, axes[axis, i]), max(high, axes[axis, i])
        if high - low > best:
            longest, best = axis, high - low
    return longest


@helper
def _select(
    axes: NDArray[np.float64], order: NDArray[np.intp], axis: int, start: int, stop: int, nth: int
) -> None:
    """Move the `nth - start` lowest points along `axis` to the front of the range (quickselect)."""
    left, right = start, stop - 1
    while left < right:
        a, b, c = axes[axis, left], axes[axis, nth], axes[axis, right]
        pivot = max(min(a, b), min(max(a, b), c))
        i, j = left, right
        while i <= j:
            while axes[axis, i] < pivot:
                i += 1
            while axes[axis, j] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for other in range(len(axes)):
                    axes[other, i], axes[other, j] = axes[other, j], axes[other, i]
                i, j = i + 1, j - 1
        if j < nth:
            left = i
        if nth < i:
            right = j
