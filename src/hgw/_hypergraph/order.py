"""An order of cells in which neighbours in space are neighbours in memory."""

import numpy as np
from numpy.typing import NDArray

from hgw._execution.jit import kernel


def spatial_order(points: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the order of the leaves of a k-d tree that splits at powers of two.

    Every aligned run of 2, 4, 8, ... cells is then a compact patch. The sums in `plan` share work within such
    runs, and `voronoi` searches their bounding boxes.
    """
    return _tree_order(np.array(points.T, dtype=np.float64, order="C"))


@kernel
def _tree_order(axes: NDArray[np.float64]) -> NDArray[np.intp]:
    n = axes.shape[1]
    order = np.arange(n)
    size = 1
    while size < n:
        size *= 2
    while size > 2:
        for start in range(0, n - size // 2, size):
            stop = min(start + size, n)
            _select(axes, order, _longest_axis(axes, start, stop), start, stop, start + size // 2)
        size //= 2
    return order


@kernel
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


@kernel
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
