"""The kernels that work on tiles: 32 columns of a signal, a row to a pair of cache lines.

A tile's row is one LLVM vector, which becomes whatever registers the processor has. numba has no such type,
so the first half of this file gives it one. The kernels stay beside it because numba's cache watches one file.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

from hgw._execution.jit import kernel
from hgw._execution.pool import ordered_map, spans
from hgw._hypergraph.plan import SMALL_ROW, Plan

WIDTH = 32
NARROW = 8
"""The columns of a narrow tile. It has the shape rows x 1 x `NARROW`, by which the compiler tells it apart."""
Tile = NDArray[np.floating]

_CACHE_LINE = 64
_ROWS_AHEAD = 12  # how far ahead rows are fetched from memory
_GROUPS_A_TASK = 2**13
_ROUNDING = 5e-7  # a spread below this share of the value is a few float32 roundings of a constant


def new_tile(n_rows: int, dtype: DTypeLike = np.float32) -> Tile:
    """Return an unfilled tile whose rows start on cache lines."""
    size = n_rows * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(n_rows, WIDTH)


class _Row(types.Type):
    def __init__(self, tile: Any) -> None:
        self.dtype, self.width = tile.dtype, NARROW if tile.ndim == 3 else WIDTH
        super().__init__(f"hgw.Row({self.dtype}, {self.width})")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        super().__init__(manager, row, ir.VectorType(manager.lookup(row.dtype).get_value_type(), row.width))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the address of row `args[1]` of the tile `args[0]`."""
    tile = signature.args[0]
    data = context.make_array(tile)(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, context.get_value_type(_Row(tile)).as_pointer()), [args[1]])


@intrinsic
def _load(typing: Any, tile: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), align=4)

    return _Row(tile)(tile, types.intp), emit


@intrinsic
def _store(typing: Any, tile: Any, row: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.void(tile, types.intp, _Row(tile)), emit


@intrinsic
def _full(typing: Any, tile: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank, int32 = context.get_value_type(signature.return_type)(None), ir.IntType(32)
        first = builder.insert_element(blank, args[1], int32(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(int32, signature.return_type.width)(None))

    return _Row(tile)(tile, tile.dtype), emit


def _elementwise(instruction: str) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, left), emit

    return intrinsic(typed)


_add, _subtract, _multiply = _elementwise("fadd"), _elementwise("fsub"), _elementwise("fmul")


@intrinsic
def _prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of `matrix[row, column]`. An address outside the matrix is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, int32 = context.make_array(matrix)(context, builder, args[0]), ir.IntType(32)
        item = cgutils.get_item_pointer(context, builder, matrix, array, args[1:])
        address = builder.bitcast(item, cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(prefetch, [address, int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp), emit


def sum_members(
    plan: Plan, source: Tile, scale: NDArray[np.floating], out: Tile, n_jobs: int | None = 1
) -> None:
    """Set each row of `out` to its `scale` times the sum of its members' rows of `source`.

    The tiles may be narrow where the plan `is_flat`.
    """
    n_groups, add_up = len(plan.node_starts) // 15, _sum_leaves if plan.is_flat else _sum_groups
    if n_groups <= _GROUPS_A_TASK:
        add_up(plan, source, scale, out, 0, n_groups)
        return
    runs = spans(n_groups, _GROUPS_A_TASK)
    ordered_map(lambda run: add_up(plan, source, scale, out, run.start, run.stop), runs, n_jobs=n_jobs)


@kernel
def _sum_leaves(
    plan: Plan, source: Tile, scale: NDArray[np.floating], out: Tile, first: int, last: int
) -> None:
    """Add as many members for each row, the surplus times 0, so that the processor need not guess where rows end."""
    starts, members = plan.node_starts, plan.members
    i = np.uint64(starts[15 * first])
    for row in range(8 * first, min(8 * last, len(out))):
        leaf = 15 * (row >> 3) + 3 + 7 * (row >> 2 & 1) + 3 * (row >> 1 & 1) + (row & 1)
        stop, total = np.uint64(starts[np.uint64(leaf + 1)]), _full(out, 0)
        for _ in range(SMALL_ROW):
            total = _add(total, _multiply(_load(source, members[i]), _full(out, i < stop)))
            i += np.uint64(1)
        while i < stop:
            total = _add(total, _load(source, members[i]))
            i += np.uint64(1)
        i = stop
        _store(out, row, _multiply(total, _full(out, scale[np.uint64(row)])))


@kernel
def _sum_groups(
    plan: Plan, source: Tile, scale: NDArray[np.floating], out: Tile, first: int, last: int
) -> None:
    starts, members, fetch_until, fetches = plan

    def add_node(total: Any, node: int) -> Any:
        i, stop = np.uint64(starts[node]), np.uint64(starts[node + 1])
        while i != stop:  # as a range, LLVM would unroll these few turns
            total = _add(total, _load(source, members[i]))
            i += np.uint64(1)
        return total

    row, fetched = 8 * first, fetch_until[first - 1] if first else 0
    for group in range(first, last):
        of_eight = add_node(_full(out, 0), 15 * group)
        for half in range(15 * group + 1, 15 * group + 15, 7):
            of_four = add_node(of_eight, half)
            for quarter in (half + 1, half + 4):
                of_two = add_node(of_four, quarter)
                for leaf in (quarter + 1, quarter + 2):
                    for _ in range(2):
                        _prefetch(source, fetches[np.uint64(fetched)], 0)
                        _prefetch(source, fetches[np.uint64(fetched)], WIDTH // 2)
                        fetched += fetched < fetch_until[group]
                    if row < len(out):
                        _store(out, row, _multiply(add_node(of_two, leaf), _full(out, scale[row])))
                    row += 1


@kernel
def correlate_members(plan: Plan, x: Tile, y: Tile, out: Tile) -> None:
    """Set `out` to Pearson's r of `x` and `y` over each row's members, among which is the row itself.

    Values are taken relative to the row's own, so a constant gives exact zeros and nothing large cancels.
    """
    starts, members = plan.node_starts, plan.members
    sums = np.empty((5, WIDTH), out.dtype)
    for row in range(len(out)):
        root = row // 8 * 15
        half = root + 1 + 7 * (row >> 2 & 1)
        quarter = half + 1 + 3 * (row >> 1 & 1)
        own_x, own_y, n = _load(x, row), _load(y, row), 0
        sx = sy = sxx = syy = sxy = _full(out, 0)
        for node in (root, half, quarter, quarter + 1 + (row & 1)):
            i, stop = np.uint64(starts[node]), np.uint64(starts[node + 1])
            n += starts[node + 1] - starts[node]
            while i != stop:
                dx, dy = _subtract(_load(x, members[i]), own_x), _subtract(_load(y, members[i]), own_y)
                sx, sy, sxy = _add(sx, dx), _add(sy, dy), _add(sxy, _multiply(dx, dy))
                sxx, syy = _add(sxx, _multiply(dx, dx)), _add(syy, _multiply(dy, dy))
                i += np.uint64(1)
        share = _full(out, 1 / n)
        sx, sy = _multiply(sx, share), _multiply(sy, share)
        _store(sums, 0, _subtract(_multiply(sxx, share), _multiply(sx, sx)))
        _store(sums, 1, _subtract(_multiply(syy, share), _multiply(sy, sy)))
        _store(sums, 2, _subtract(_multiply(sxy, share), _multiply(sx, sy)))
        _store(sums, 3, _multiply(own_x, _full(out, _ROUNDING)))
        _store(sums, 4, _multiply(own_y, _full(out, _ROUNDING)))
        for j in range(WIDTH):
            spread_x, spread_y = np.sqrt(sums[0, j]), np.sqrt(sums[1, j])
            varies = (spread_x > abs(sums[3, j])) & (spread_y > abs(sums[4, j]))
            r = sums[2, j] / spread_x / spread_y
            out[row, j] = min(max(r, np.float32(-1)), np.float32(1)) if varies else np.float32(0)


@kernel
def read_columns(matrix: NDArray[Any], rows: NDArray[np.intp], columns: NDArray[np.intp], out: Tile) -> None:
    """Copy `matrix[rows][:, columns]` into a tile, and zeros into the rest of it."""
    first, middle, last = columns[0], columns[len(columns) // 2], columns[-1]
    unbroken = True
    for j in range(len(columns)):
        unbroken &= columns[j] == first + j
    for i in range(len(rows)):
        row, ahead = np.uint64(rows[i]), rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        for column in (first, middle, last):
            _prefetch(matrix, ahead, column)
        _store(out, i, _full(out, 0))
        if unbroken:
            for j in range(np.uint64(len(columns))):
                out[i, j] = matrix[row, np.uint64(first) + j]
        else:
            for j in range(len(columns)):
                out[i, j] = matrix[row, np.uint64(columns[j])]


@kernel
def write_columns(
    tile: Tile,
    less: Tile | None,
    scale: NDArray[np.floating],
    matrix: NDArray[np.floating],
    rows: NDArray[np.intp],
    start: int,
    stop: int,
) -> None:
    """Set `matrix[rows, start:stop]`, which is in C order, to `scale * (tile - less)`."""
    cells, last = matrix.reshape(-1), np.empty((1, WIDTH), tile.dtype)
    for i in range(len(rows)):
        ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        for column in (start, start + WIDTH // 2, stop - 1):
            _prefetch(matrix, ahead, column)
        values = _load(tile, i) if less is None else _subtract(_load(tile, i), _load(less, i))
        values = _multiply(values, _full(tile, scale[i]))
        if stop - start == WIDTH:
            _store(cells[rows[i] * matrix.shape[1] + start :], 0, values)
        else:
            _store(last, 0, values)
            for j in range(stop - start):
                matrix[rows[i], start + j] = last[0, j]


@kernel
def add_weighted(total: Tile, tile: Tile, weights: NDArray[np.floating]) -> None:
    """Add to each column of `total` that of `tile` times its weight."""
    row = np.empty((1, WIDTH), tile.dtype)
    for j in range(WIDTH):
        row[0, j] = weights[j]
    factors = _load(row, 0)
    for i in range(len(tile)):
        _store(total, i, _add(_load(total, i), _multiply(_load(tile, i), factors)))


@kernel
def column_means(tile: Tile, less: Tile | None = None, squared: bool = False) -> NDArray[np.float64]:
    """Return each column's mean of `tile - less`, or of its square, added up in float64."""
    sums = np.zeros(WIDTH)
    for i in range(len(tile)):
        for j in range(WIDTH):
            value = np.float64(tile[i, j] if less is None else tile[i, j] - less[i, j])
            sums[j] += value * value if squared else value
    return sums / len(tile)
