"""A lifted hypergraph, one section at a time. No hyperedge joins two, so they are the units of work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.pool import count_workers, ordered_results
from hgw._hypergraph.diffusion import Walk
from hgw._hypergraph.order import spatial_order
from hgw._hypergraph.plan import Plan, make_plan
from hgw._hypergraph.tiles import Tile, new_tile, sum_members

R = TypeVar("R")

_DAMPING = 50  # what `surround` divides finer detail by, at least


@dataclass(frozen=True)
class Section:
    """One section, ready for the kernels. Tiles have a row for each of its `rows`."""

    index: int
    rows: NDArray[np.intp]
    plan: Plan
    sizes: NDArray[np.float32]
    n_jobs: int | None
    """The threads for one sum, where tiles do not already keep them busy."""

    @property
    def walk(self) -> Walk:
        """The walk of the cells, which is also that of the hyperedges: a k-hop lift is its own dual."""
        summation = partial(sum_members, self.plan, n_jobs=self.n_jobs)
        return Walk(summation, summation, 1 / self.sizes, self.sizes)

    def sum(self, values: Tile) -> Tile:
        """Return the sum of the cells' `values` over each hyperedge."""
        return self._scaled_sum(values, np.ones_like(self.sizes))

    def mean(self, values: Tile) -> Tile:
        """Return the mean of the cells' `values` over each hyperedge."""
        return self._scaled_sum(values, 1 / self.sizes)

    def smooth(self, values: Tile, steps: int = 1) -> Tile:
        """Return De^-1 P^`steps` De `values`: the walk, applied to amounts per cell, which keeps a constant."""
        on_cells, out, scale = new_tile(len(values)), new_tile(len(values)), 1 / self.sizes
        for _ in range(steps):
            sum_members(self.plan, values, scale, on_cells, self.n_jobs)
            sum_members(self.plan, on_cells, scale, out, self.n_jobs)
            values = out
        return values

    def surround(self, values: Tile, steps: int) -> Tile:
        """Average `values`, which it overwrites, almost evenly over all that `steps` of the walk reach.

        This is a Chebyshev polynomial of the walk. Its plain powers would take steps^2 / 2 to get as far.
        """
        stretch = np.float32(np.cosh(np.arccosh(_DAMPING) / (2 * steps))) / self.sizes
        previous, current, spare = values, self._scaled_sum(values, stretch), new_tile(len(values))
        twice = 2 * stretch
        for _ in range(2 * steps - 1):
            sum_members(self.plan, current, twice, spare, self.n_jobs)
            previous, current = current, np.subtract(spare, previous, out=previous)
        return np.divide(current, _DAMPING, out=current)

    def _scaled_sum(self, values: Tile, scale: NDArray[np.floating]) -> Tile:
        out = new_tile(len(self.rows))
        sum_members(self.plan, values, scale, out, self.n_jobs)
        return out


@dataclass(frozen=True)
class Tissue:
    """A k-hop incidence matrix in CSR form, with the cells of each section and their positions."""

    incidence: Any
    cells: list[NDArray[np.intp]]
    points: NDArray[np.float64] | None
    _planned: dict[int, Section] = field(default_factory=dict)

    @property
    def n_cells(self) -> int:
        """The number of cells, and of hyperedges."""
        return self.incidence.shape[0]

    def section(self, index: int, n_jobs: int | None) -> Section:
        """Return one section, which is ordered and planned the first time."""
        if index not in self._planned:
            self._planned[index] = self._plan(index, n_jobs)
        return self._planned[index]

    def _plan(self, index: int, n_jobs: int | None) -> Section:
        rows = self.cells[index]
        if self.points is not None:
            rows = rows[spatial_order(self.points[rows], n_jobs)]
        sizes = self.incidence.indptr[rows + 1] - self.incidence.indptr[rows]
        return Section(index, rows, make_plan(self.incidence, rows, rows), sizes.astype(np.float32), n_jobs)

    def map(self, task: Callable[[Section], R], *, n_jobs: int | None, progress: str) -> Iterator[R]:
        """Yield the result of `task` for each section."""
        return map_sections(
            lambda index: task(self.section(index, n_jobs)), self.cells, n_jobs=n_jobs, progress=progress
        )

    def patch(self, n_cells: int, n_jobs: int | None) -> Section:
        """Return `n_cells` of the tissue as one section: the largest sections, the last cut to a compact piece."""
        sizes = np.array([len(cells) for cells in self.cells])
        order = np.argsort(-sizes, kind="stable")
        needed = order[: np.searchsorted(np.cumsum(sizes[order]), n_cells) + 1]
        rows = np.concatenate([self.section(int(index), n_jobs).rows for index in needed])[:n_cells]
        return Tissue(self.incidence[rows][:, rows], [np.arange(len(rows))], None).section(0, n_jobs)

    def part(self, indices: range) -> tuple["Tissue", NDArray[np.intp]]:
        """Return some sections as a tissue of their own, and its cells' rows in this one."""
        rows = np.sort(np.concatenate([self.cells[index] for index in indices]))
        cells = [np.searchsorted(rows, self.cells[index]) for index in indices]
        # Indexing the columns would take time in proportion to the whole atlas, for every part.
        own, places = self.incidence[rows], np.zeros(self.n_cells, np.int32)
        places[rows] = np.arange(1, len(rows) + 1)
        if not (members := places[own.indices]).all():
            raise ValueError("A hyperedge reaches outside its section. Run `hgw.pp.lift_hypergraph` again.")
        incidence = sparse.csr_array(
            (np.ones(own.nnz, bool), members - 1, own.indptr), (len(rows), len(rows))
        )
        return Tissue(incidence, cells, None if self.points is None else self.points[rows]), rows


def map_sections(
    task: Callable[[int], R], cells: list[NDArray[np.intp]], *, n_jobs: int | None, progress: str
) -> Iterator[R]:
    """Yield `task(index)` for each section.

    Where one section would keep the other cores waiting, sections take turns and the maps within them get
    the cores.
    """
    balanced = sum(map(len, cells)) >= 0.8 * count_workers(n_jobs) * max(map(len, cells))
    return ordered_results(task, range(len(cells)), n_jobs=n_jobs if balanced else 1, progress=progress)


def split_cells(sections: NDArray[np.integer]) -> list[NDArray[np.intp]]:
    """Return the cells of each section, in ascending order, given each cell's section."""
    return np.split(np.argsort(sections, kind="stable"), np.cumsum(np.bincount(sections))[:-1])
