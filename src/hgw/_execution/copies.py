"""A compact copy of a matrix on disk, made while it is first read, for the passes that follow.

Decompressing costs far more than reading plain bytes, and counts fit a quarter of the bytes that files give them.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
from scipy import sparse

from hgw._execution.cluster import client_for
from hgw._execution.memory import available_bytes
from hgw._execution.scratch import Kept, fetch, keep
from hgw._execution.storage import stacked

COUNT_TYPES = (np.uint8, np.uint16)

_BYTES_A_CELL_IN_SCRATCH = 1024  # about twice what a store takes while it is written
_BYTES_A_CELL_IN_MEMORY = 256  # about what the results take
_BYTES_IN_ANY_CASE = 2**26  # about what the embedding's sample takes
_SHARE_OF_FREE = 0.25  # of the disk or the memory; the rest is left for the results


class Part(NamedTuple):
    """Some rows of a copy."""

    values: Kept[Any]
    n_rows: int
    no_rows: Any
    """An array or a CSR array of the same type, without rows."""
    n_values: int


@dataclass(frozen=True)
class Room:
    """Where a copy may go, and how large it may be."""

    scratch: Path | None
    bytes_a_row: float

    @classmethod
    def of(cls, matrix: Any, scratch: Path | None) -> Self:
        """Return the room for a copy of `matrix` in the folder `scratch`, or else in memory."""
        if scratch is not None:
            allowed, free = _BYTES_A_CELL_IN_SCRATCH, float(shutil.disk_usage(scratch).free)
        else:  # on a cluster, a large copy would pass through the driver again and again
            allowed, free = _BYTES_A_CELL_IN_MEMORY if client_for(matrix) is None else 0, available_bytes()
        n_rows = matrix.shape[0]
        return cls(scratch, min(max(allowed, _BYTES_IN_ANY_CASE / n_rows), _SHARE_OF_FREE * free / n_rows))

    def keep(self, block: Any) -> Part | None:
        """Keep the rows of an array or a CSR array in the smallest type that holds them exactly, if they fit."""
        is_sparse = sparse.issparse(block)
        if not self._holds(block.size, np.uint8, block.shape[0], is_sparse):
            return None
        values = _smallest(block.data if is_sparse else block)
        if not self._holds(block.size, values.dtype, block.shape[0], is_sparse):
            return None
        small = sparse.csr_array((values, block.indices, block.indptr), block.shape) if is_sparse else values
        return Part(keep(small, self.scratch), block.shape[0], small[:0].copy(), block.size)

    def join(self, parts: Sequence[Part | None], matrix: Any) -> Any:
        """Return the copy, which can stand in for `matrix`; or `matrix` itself, unless all the `parts` were kept."""
        kept = [part for part in parts if part is not None]
        if len(kept) < len(parts):
            return matrix
        no_rows = stacked([part.no_rows for part in kept])
        if self.scratch is None:
            n_values = sum(part.n_values for part in kept)
            fits = self._holds(n_values, no_rows.dtype, matrix.shape[0], sparse.issparse(no_rows))
            return stacked([part.values for part in kept]) if fits else matrix
        sizes = tuple(part.n_rows for part in kept)
        copy = _Copy([part.values for part in kept], np.cumsum((0, *sizes)), matrix.shape, no_rows.dtype)
        if client_for(matrix) is None:
            return copy
        from dask.array import from_array

        return from_array(copy, (sizes, -1), f"hgw-{uuid4().hex}", asarray=False, fancy=False, meta=no_rows)

    def _holds(self, n_values: int, dtype: Any, n_rows: int, is_sparse: bool) -> bool:
        of_index = 4 if is_sparse else 0
        return n_values * (np.dtype(dtype).itemsize + of_index) <= self.bytes_a_row * n_rows


@dataclass(frozen=True)
class _Copy:
    """A matrix whose runs of rows are scratch files. Like an open file, it takes slices."""

    parts: list[Any]
    starts: Any
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    ndim = 2

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Any:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        first, last, _ = rows.indices(self.shape[0])
        pieces = [
            fetch(part)[max(first - start, 0) : last - start, columns]
            for part, (start, stop) in zip(self.parts, pairwise(self.starts), strict=True)
            if start < last and first < stop
        ]
        return stacked(pieces).astype(self.dtype, copy=False)


def _smallest(values: Any) -> Any:
    largest = values.max(initial=0)
    for dtype in COUNT_TYPES:
        if largest <= np.iinfo(dtype).max and np.dtype(dtype).itemsize < values.itemsize:
            with np.errstate(invalid="ignore"):
                small = values.astype(dtype)
            return small if np.array_equal(small, values) else values
    return values
