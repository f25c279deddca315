"""Features on a tissue, and the one way to visit them: section by section, from memory, disk or a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hgw._execution.pool import portable_results, spans
from hgw._execution.storage import in_memory
from hgw._hypergraph.features import Block
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import WIDTH

R = TypeVar("R")
Task: TypeAlias = Callable[[list[Block], Section], R]
"""Work on one section. It may run in another process, so it holds on to nothing large and returns its result."""

_VALUES_A_BATCH = 2**26
_FEWEST_BATCHES, _COLUMN_BLOCKS = 4, 4


@dataclass(frozen=True)
class Field:
    """Blocks of features on the hyperedges of a tissue."""

    tissue: Tissue
    blocks: list[Block]

    @property
    def n_columns(self) -> int:
        """The number of features."""
        return sum(block.n_columns for block in self.blocks)

    @property
    def on_disk(self) -> Any | None:
        """The matrix that is read as the work goes on, if there is one."""
        return next(
            (block.source.matrix for block in self.blocks if not in_memory(block.source.matrix)), None
        )

    def map(
        self, task: Task[R], *, n_jobs: int | None, progress: str
    ) -> Iterator[tuple[NDArray[np.intp], R]]:
        """Yield, for each section in turn, its cells in the order of its tiles, and the result of `task`."""
        if self.on_disk is None:
            yield from self.tissue.map(
                lambda s: (s.rows, task(self.blocks, s)), n_jobs=n_jobs, progress=progress
            )
            return
        n_read = sum(len(b.source.columns) for b in self.blocks if not in_memory(b.source.matrix))
        most_cells = min(_VALUES_A_BATCH // max(1, n_read), self.tissue.n_cells // _FEWEST_BATCHES)

        def pack(indices: range) -> _Batch:
            tissue, rows = self.tissue.part(indices)
            blocks = [replace(block, source=block.source.of_cells(rows)) for block in self.blocks]
            return _Batch(Field(tissue, blocks), rows, indices, fits=len(rows) <= most_cells)

        batches = _batches(self.tissue.cells, most_cells)
        for results in portable_results(
            partial(_run, task, n_jobs), pack, batches, reads=self.on_disk, n_jobs=n_jobs, progress=progress
        ):
            yield from results

    def collect(
        self, task: Task[NDArray[Any]], width: int, *, n_jobs: int | None, progress: str
    ) -> NDArray[np.float32]:
        """Return the rows that `task` gives for each section, in the order of the cells, in the first columns."""
        out = np.empty((self.tissue.n_cells, width), np.float32)
        for rows, values in self.map(task, n_jobs=n_jobs, progress=progress):
            out[rows, : values.shape[1]] = values
        return out


@dataclass(frozen=True)
class _Batch:
    field: Field
    rows: NDArray[np.intp]
    indices: range
    fits: bool


def _run(task: Task[R], n_jobs: int | None, batch: _Batch) -> list[tuple[NDArray[np.intp], R]]:
    """Read a batch once for all its sections or, if it is one large section, a block of columns at a time."""
    blocks: list[Block] = []
    for block in batch.field.blocks:
        if batch.fits:
            blocks.append(replace(block, source=block.source.loaded()))
        else:
            step = WIDTH * -(-block.n_columns // (WIDTH * _COLUMN_BLOCKS))  # whole tiles, as in memory
            blocks += map(block.narrowed, spans(block.n_columns, max(WIDTH, step)))
    sections = [
        replace(batch.field.tissue.section(i, n_jobs), index=index) for i, index in enumerate(batch.indices)
    ]
    return [(batch.rows[section.rows], task(blocks, section)) for section in sections]


def _batches(cells: list[NDArray[np.intp]], most_cells: int) -> list[range]:
    """Group sections whose rows are interleaved, since reading any of them takes the same chunks off the disk."""
    batches: list[range] = []
    size = first = last = 0
    for index, rows in enumerate(cells):
        if batches and rows[0] < last and first < rows[-1] and size + len(rows) <= most_cells:
            batches[-1] = range(batches[-1].start, index + 1)
            size, first, last = size + len(rows), min(first, rows[0]), max(last, rows[-1])
        else:
            batches.append(range(index, index + 1))
            size, first, last = len(rows), rows[0], rows[-1]
    return batches
