"""A compact copy of a matrix on disk, made while it is first read, for the passes that follow.

Decompressing costs far more than reading plain bytes, and counts fit a quarter of the bytes that files give them.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
from scipy import sparse

from hgw._execution.cluster import client_for
from hgw._execution.memory import available_bytes
from hgw._execution.pool import spans
from hgw._execution.scratch import Filed, Kept, fetch, keep
from hgw._execution.storage import stacked

COUNT_TYPES = (np.uint8, np.uint16)

_BYTES_A_CELL_IN_SCRATCH = 1024  # about twice what a store takes while it is written
_BYTES_A_CELL_IN_MEMORY = 256  # about what the results take
_BYTES_IN_ANY_CASE = 2**26  # about what the embedding's sample takes
_SHARE_OF_FREE = 0.25  # of the disk or the memory; the rest is left for the results
_VALUES_A_PART = 2**21  # few enough that the odd large count widens little of a copy


class Part(NamedTuple):
    """Some rows of a copy."""

    values: Kept[Any]
    n_rows: int
    no_rows: Any
    """An array or a CSR array of the same type, without rows."""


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

    def keep(self, block: Any) -> list[Part] | None:
        """Keep the rows of an array or a CSR array in the smallest types that hold them exactly, if they fit."""
        is_sparse, n_rows = sparse.issparse(block), block.shape[0]
        for_values = self.bytes_a_row * n_rows - (block.indices.nbytes if is_sparse else 0)
        if block.size > for_values:
            return None
        runs = spans(n_rows, 1 + _VALUES_A_PART * n_rows // max(1, block.size))
        parts = [_compact(block[run]) for run in runs]
        if sum(part.size * part.dtype.itemsize for part in parts) > for_values:
            return None
        return [Part(keep(part, self.scratch), part.shape[0], part[:0].copy()) for part in parts]

    def join(self, blocks: Sequence[list[Part] | None], matrix: Any) -> Any:
        """Return the copy, which can stand in for `matrix`; or `matrix` itself, unless all its `blocks` were kept."""
        if None in blocks:
            return matrix
        parts: Any
        parts, sizes, empty = zip(*(part for block in blocks for part in block or ()), strict=True)
        no_rows = stacked(empty)
        if self.scratch is not None:  # each task is sent all of them, and an array of names is quick to send
            parts = np.array([Path(part.path).name for part in parts], np.bytes_)
        copy = _Copy(self.scratch, parts, np.cumsum((0, *sizes)), matrix.shape, no_rows.dtype)
        if client_for(matrix) is None:
            return copy
        if self.scratch is None:  # in one piece, of which each task is sent its own rows
            return copy[:]
        from dask.array import from_array

        return from_array(copy, (sizes, -1), f"hgw-{uuid4().hex}", asarray=False, fancy=False, meta=no_rows)


@dataclass(frozen=True)
class _Copy:
    """A matrix whose runs of rows were kept one by one. Like an open file, it takes slices."""

    scratch: Path | None
    parts: Any
    """The runs themselves, or the names of their files in `scratch`."""
    starts: Any
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    ndim = 2

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Any:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        first, last, _ = rows.indices(self.shape[0])
        first_part, last_part = np.searchsorted(self.starts, [first, last - 1], side="right") - 1
        pieces = [
            self._part(part)[max(first - self.starts[part], 0) : last - self.starts[part], columns]
            for part in range(first_part, last_part + 1)
        ]
        return stacked(pieces).astype(self.dtype, copy=False)

    def _part(self, index: int) -> Any:
        part = self.parts[index]
        return part if self.scratch is None else fetch(Filed(str(self.scratch / part.decode())))


def _compact(block: Any) -> Any:
    """Return an array, or a CSR array that may be changed, in its smallest type."""
    if sparse.issparse(block):
        block.sum_duplicates()  # SciPy would add them up later, in a type that may be too small
        return sparse.csr_array((_smallest(block.data), block.indices, block.indptr), block.shape)
    return _smallest(block)


def _smallest(values: Any) -> Any:
    largest = values.max(initial=0)
    for dtype in COUNT_TYPES:
        if largest <= np.iinfo(dtype).max and np.dtype(dtype).itemsize < values.itemsize:
            with np.errstate(invalid="ignore"):
                small = values.astype(dtype)
            return small if np.array_equal(small, values) else values
    return values
