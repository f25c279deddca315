"""Cells' values, cut into tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.copies import COUNT_TYPES
from hgw._execution.pool import spans
from hgw._execution.storage import in_memory, load
from hgw._hypergraph.rescaling import Rescaling
from hgw._hypergraph.tiles import Tile, new_tile, read_columns

_SPARSE_ROWS = 2**15


@dataclass(frozen=True)
class Source:
    """Columns of a matrix with a row for each cell: dense, CSR, in a file or a Dask array."""

    matrix: Any
    columns: NDArray[np.intp]
    rescaling: Rescaling | None = None
    """What is done to the values as they are read."""
    rows: NDArray[np.intp] | None = None
    """The cells' rows in a matrix on disk that holds others too."""

    @classmethod
    def whole(cls, matrix: Any) -> Self:
        """Take all columns as they are."""
        return cls(matrix, np.arange(matrix.shape[1]))

    def of_cells(self, rows: NDArray[np.intp]) -> Self:
        """Keep only these cells. If they are on disk they stay there, until `loaded` or `open`."""
        rescaling = self.rescaling and self.rescaling.of_cells(rows)
        if in_memory(self.matrix):
            return replace(self._holding(rows), rescaling=rescaling)
        return replace(self, rescaling=rescaling, rows=rows if self.rows is None else self.rows[rows])

    def of_columns(self, positions: slice | NDArray[np.intp]) -> Self:
        """Keep the columns at these positions of `columns`."""
        rescaling = self.rescaling and self.rescaling.of_columns(positions)
        return replace(self, columns=self.columns[positions], rescaling=rescaling)

    def loaded(self) -> Self:
        """Return the same values in memory."""
        if in_memory(self.matrix):
            return self
        return self._holding(slice(None) if self.rows is None else self.rows)

    def _holding(self, rows: slice | NDArray[np.intp]) -> Self:
        values = load(self.matrix, rows, self.columns)
        return replace(self, matrix=values, columns=np.arange(len(self.columns)), rows=None)

    def open(self, rows: NDArray[np.intp]) -> Callable[[slice | NDArray[np.intp]], Tile]:
        """Return a function from up to 32 positions in `columns` to a new tile of these cells."""
        if not in_memory(self.matrix):
            ascending = np.sort(rows)
            return self.of_cells(ascending).loaded().open(np.searchsorted(ascending, rows))
        fill = self._sparse_filler(rows) if sparse.issparse(self.matrix) else self._dense_filler(rows)
        rescaling = self.rescaling and self.rescaling.of_cells(rows)

        def make(positions: slice | NDArray[np.intp]) -> Tile:
            tile = new_tile(len(rows))
            fill(np.arange(len(self.columns))[positions], tile)
            if rescaling is not None:
                rescaling.of_columns(positions).apply(tile)
            return tile

        return make

    def _dense_filler(self, rows: NDArray[np.intp]) -> Callable[[NDArray[np.intp], Tile], None]:
        def fill(positions: NDArray[np.intp], tile: Tile) -> None:
            if self.matrix.dtype in (np.float32, *COUNT_TYPES):
                read_columns(self.matrix, rows, self.columns[positions], tile)
            else:  # rarer, and not worth a compilation for each type
                tile[:, len(positions) :] = 0
                tile[:, : len(positions)] = self.matrix[np.ix_(rows, self.columns[positions])]

        return fill

    def _sparse_filler(self, rows: NDArray[np.intp]) -> Callable[[NDArray[np.intp], Tile], None]:
        parts = [
            (run, load(self.matrix, rows[run], self.columns).tocsc())
            for run in spans(len(rows), _SPARSE_ROWS)
        ]

        def fill(positions: NDArray[np.intp], tile: Tile) -> None:
            for run, part in parts:
                chosen = part[:, positions].astype(np.float32, copy=False)
                chosen.resize(tile[run].shape)
                chosen.toarray(out=tile[run])

        return fill
