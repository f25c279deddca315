"""Versioned records in `uns`, made of what h5ad and zarr can both store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._data.inputs.arguments import as_list

FORMAT_VERSION = 1


def write_record(adata: AnnData, key: str, *, params: Mapping[str, Any], **fields: Any) -> None:
    """Replace `uns[key]`. Entries that are `None` are left out, so read optional ones with `.get`.

    Users' text may be a value, never a key or a column name: a slash there breaks the file.
    """
    if key in adata.uns and not (isinstance(adata.uns[key], Mapping) and "format_version" in adata.uns[key]):
        raise ValueError(
            f"`uns[{key!r}]` is not a result of hgw, and would be lost. Choose another `key_added`."
        )
    _check_not_an_input(adata, key, {"params": params, **fields})
    adata.uns[key] = _storable({"format_version": FORMAT_VERSION, "params": params, **fields})


def find_record(adata: AnnData, key: str) -> Mapping[str, Any] | None:
    """Return our record `uns[key]`, or `None` where there is none."""
    record = adata.uns.get(key)
    if not isinstance(record, Mapping) or "format_version" not in record:
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"`uns[{key!r}]` has format version {record['format_version']}, and this hgw reads up to "
            f"{FORMAT_VERSION}. Upgrade hgw."
        )
    return _as_written(record)


def read_record(adata: AnnData, key: str, *, made_by: str) -> Mapping[str, Any]:
    """Return our record `uns[key]`, or raise a `KeyError` that names the call which makes it."""
    record = find_record(adata, key)
    if record is None:
        raise KeyError(f"`uns[{key!r}]` is missing. Run `{made_by}` first.")
    return record


def check_replaceable(adata: AnnData, key: str, field: str) -> None:
    """Raise a `ValueError` if `uns[key]` is a result of another kind than those that have this `field`."""
    if (record := find_record(adata, key)) is not None and field not in record:
        raise ValueError(f"`key_added={key!r}` would overwrite another kind of result. Choose another name.")


def _check_not_an_input(adata: AnnData, key: str, record: Mapping[str, Any] | None) -> None:
    while record is not None:
        source, params = record.get("lineage", {}).get("source"), record.get("params", {})
        if key in (source, params.get("library_key"), *as_list(params.get("labels"))):
            raise ValueError(
                f"`key_added={key!r}` would overwrite an input of this step. Choose another name."
            )
        record = None if source is None else find_record(adata, source)


def _as_written(value: Any) -> Any:
    """Undo what a file changes: zarr returns text in a type that NumPy cannot cast to `str`."""
    if isinstance(value, Mapping):
        return {name: _as_written(entry) for name, entry in value.items()}
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "T" else value


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _storable(entry) for name, entry in value.items() if entry is not None}
    if isinstance(value, pd.DataFrame):
        columns = {name: _storable_column(column) for name, column in value.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(value)))
    if isinstance(value, list | tuple | pd.Index | pd.Series | np.ndarray):
        array = np.asarray(value)
        return array.astype(str).astype(object) if array.dtype.kind in "OU" else array
    return value


def _storable_column(column: pd.Series) -> Any:
    """Keep text as categories: those can be saved when empty or missing, by pandas 2 and 3 alike."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    labels = pd.Categorical(column)
    return labels.rename_categories(pd.Index([str(name) for name in labels.categories], dtype=object))
