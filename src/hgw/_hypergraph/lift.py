"""The k-hop lift: from the sections' graphs to one incidence matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.jit import kernel
from hgw._execution.memory import require_memory
from hgw._execution.pool import ordered_map, spans

_CELLS_A_TASK = 2**15
_SAMPLE = 128  # cells of each task, from which the size of the result is estimated
_RANK_SORT_UP_TO = 200  # cells in a hyperedge; counting ranks takes time with the square of that


def check_size(n_cells: int) -> None:
    """Raise a `ValueError` unless the kernels, which number cells in 32 bits, can take this many."""
    if not 0 < n_cells < 2**31:
        raise ValueError(f"A hypergraph takes at least 1 and at most {2**31 - 1:,} cells, not {n_cells:,}.")


def neighbourhoods(
    graphs: Sequence[sparse.csr_array],
    cells: Sequence[NDArray[np.intp]],
    k: int,
    *,
    centre: bool,
    n_jobs: int | None,
) -> sparse.csr_matrix:
    """Return the symmetric matrix whose row i marks the cells within `k` hops of cell i.

    `cells` gives the row of the result for each node of each graph; `centre` says whether i itself is marked.
    """
    n = sum(map(len, cells))
    tasks = [
        (graph, rows, part)
        for graph, rows in zip(graphs, cells, strict=True)
        for part in spans(len(rows), _CELLS_A_TASK)
    ]
    sizes = np.zeros(n, np.int64)

    nowhere = np.empty(0, np.int32)

    def search(task: Any, step: int = 1, indptr: Any = nowhere, indices: Any = nowhere) -> float:
        graph, rows, part = task
        centres = np.arange(part.start, part.stop, step)
        _search(graph.indptr, graph.indices, centres, k, int(not centre), rows, sizes, indptr, indices)
        return sizes[rows[centres]].mean() * (part.stop - part.start)

    estimate = sum(search(task, 1 + n // (_SAMPLE * len(tasks))) for task in tasks)
    require_memory(
        estimate * (8 if estimate < 2**31 else 12),
        what=f"Hyperedges of about {estimate / n:,.0f} cells each",
        way_out="Lower `k`, or use a graph with fewer neighbours.",
    )
    ordered_map(search, tasks, n_jobs=n_jobs)
    index = np.int32 if sizes.sum() < 2**31 else np.int64
    indptr = np.append(0, np.cumsum(sizes)).astype(index)
    indices = np.empty(indptr[-1], index)
    ordered_map(lambda task: search(task, 1, indptr, indices), tasks, n_jobs=n_jobs)
    # float32, not a small integer: sparse products of int8 lose entries.
    marked = sparse.csr_matrix((np.ones(len(indices), np.float32), indices, indptr), shape=(n, n))
    if sizes.max() > _RANK_SORT_UP_TO:
        marked.sort_indices()
    marked.has_canonical_format = True
    return marked


@kernel
def _search(
    starts: NDArray[np.integer],
    neighbours: NDArray[np.integer],
    centres: NDArray[np.intp],
    k: int,
    skip: int,
    rows: NDArray[np.intp],
    sizes: NDArray[np.int64],
    indptr: NDArray[np.integer],
    indices: NDArray[np.integer],
) -> None:
    """Search breadth first from each centre; store the number found and, given room, their rows."""
    seen_from, queue = np.zeros(len(rows), np.int32), np.empty(len(rows) + 1, np.uint32)
    found = np.empty(len(rows), np.int32)
    for centre in centres:
        seen_from[centre], queue[0], head, tail = centre + 1, centre, 0, 1
        for _ in range(k):
            frontier_end = tail
            if head == frontier_end:
                break
            while head < frontier_end:
                node = queue[head]
                head += 1
                for edge in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                    other = np.uint32(neighbours[edge])
                    queue[np.uint64(tail)] = other
                    tail += seen_from[other] != centre + 1
                    seen_from[other] = centre + 1
        size = sizes[rows[centre]] = tail - skip
        if len(indptr) == 0:
            continue
        start = indptr[rows[centre]]
        for i in range(size):
            found[i] = rows[queue[skip + i]]
        if size > _RANK_SORT_UP_TO:
            for i in range(size):
                indices[start + i] = found[i]
            continue
        for i in range(size):  # counting the smaller ones has no branches, and runs in vector registers
            rank = np.int32(0)
            for j in range(np.uint64(size)):
                rank += np.int32(found[j] < found[i])
            indices[start + rank] = found[i]
