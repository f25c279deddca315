"""Short digests that tell whether a result, or the columns of `obs` behind it, have changed.

They are stored with users' results, so their values are part of the format.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from natsort import natsorted
from numpy.typing import NDArray

_BUCKET_BITS = 9  # 512 buckets: few labels share one, and a record stays small
_CHUNK = 2**15  # cells that are hashed at once, within the processor's cache
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which mixes bits well


class Tally(TypedDict):
    """The cells' values in some columns, whatever the order of the cells."""

    checksum: int
    counts: NDArray[np.int64]
    """The cells in each bucket of hashed values. Dropping cells can only lower them."""


def fingerprint(content: Any, start: int = 0) -> int:
    """Return a checksum of arrays, plain values and any nesting of those."""
    if isinstance(content, Mapping):
        content = sorted(content.items())
    if isinstance(content, np.ndarray) and content.dtype.kind in "biuf":
        return zlib.crc32(np.ascontiguousarray(content).data, start)
    if isinstance(content, Iterable) and not isinstance(content, str):
        for part in content:
            start = fingerprint(part, start)
        return start
    return zlib.crc32(f"{content}\0".encode(errors="surrogatepass"), start)


def tally(columns: Sequence[pd.Series], ordered: pd.Series | None = None) -> Tally:
    """Return the tally of the columns taken together, and of the order of the categories in `ordered`."""
    readers = [_as_integers(column) for column in columns]
    counts, checksum = np.zeros(2**_BUCKET_BITS, np.int64), fingerprint(_category_order(ordered))
    for start in range(0, len(columns[0]), _CHUNK):
        hashes: Any = 0
        for read in readers:
            hashes = hashes ^ read(slice(start, start + _CHUNK))
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        checksum += int(hashes.sum())
        counts += np.bincount((hashes >> np.uint64(64 - _BUCKET_BITS)).view(np.int64), minlength=len(counts))
    return {"checksum": checksum % 2**63, "counts": counts}


def is_unchanged(now: Tally, before: Tally, *, allow_subset: bool) -> bool:
    """Say whether the cells hold the values that they held before, though perhaps with some dropped."""
    if allow_subset and now["counts"].sum() < before["counts"].sum():
        return bool((now["counts"] <= before["counts"]).all())
    return now["checksum"] == before["checksum"]


def _as_integers(column: pd.Series) -> Callable[[slice], NDArray[np.uint64]]:
    """Return a function from rows to their values as 64 bits. Text and categories, as saved, give the same."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        numbers = column.array
        return lambda rows: numbers[rows].to_numpy(np.float64, na_value=np.nan).view(np.uint64)
    labels = pd.Categorical(column, copy=False)
    of_labels = np.array([*map(fingerprint, map(str, labels.categories)), 0], np.uint64)
    return lambda rows: of_labels.take(labels.codes[rows].astype(np.intp), mode="wrap")


def _category_order(column: pd.Series | None) -> list[Any]:
    if column is None or pd.api.types.is_numeric_dtype(column.dtype):
        return []
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return [False, *natsorted(map(str, column.dropna().unique()))]  # as anndata saves text
    in_use = np.sort(pd.unique(column.array.codes))
    return [bool(column.dtype.ordered), *column.dtype.categories[in_use[in_use >= 0]]]
