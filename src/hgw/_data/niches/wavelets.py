"""Wavelet coefficients in an AnnData or a zarr store, and the bands of one feature."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data import keys, kinds
from hgw._data.inputs.arguments import check_integer, check_key, listing
from hgw._data.niches.features import column_names, open_features
from hgw._data.niches.hypergraph import lift_behind
from hgw._data.records import FORMAT_VERSION, Record, all_records, find_record, read_record, why_outdated
from hgw._data.writing import write_record
from hgw._execution.cluster import is_dask
from hgw._hypergraph.diffusion import DEFAULT_SCALES, check_scales

_STORE_MARK = "hgw_wavelets"


def write_wavelets(
    adata: AnnData,
    key: str,
    coefficients: Any,
    *,
    columns: pd.DataFrame,
    scales: tuple[int, ...],
    use_rep: str,
    store: dict[str, str] | None,
) -> None:
    """Store the coefficients of the features `use_rep`, with a row of `band_columns` for each."""
    write_record(
        adata,
        key,
        kinds.WAVELETS,
        params={"scales": scales, "use_rep": use_rep},
        slots={"obsm": {key: coefficients}},
        hypergraph_key=lift_behind(adata, use_rep),
        band_columns=columns,
        store=store,
    )


def read_bands(adata: AnnData, key: str) -> tuple[Any, pd.DataFrame, tuple[int, ...]]:
    """Return the coefficients, the table of a band's columns, and the scales."""
    record = read_record(adata, key, kinds.WAVELETS)
    if key not in adata.obsm:
        raise KeyError(f"`obsm[{key!r}]` is missing. Run `hgw.tl.hyperedge_wavelets` first.")
    if (path := _linked_store(adata, key, record)) is not None and _store_id(path) != record["store"]["id"]:
        raise ValueError(f"{str(path)!r} has been overwritten since. Run `hgw.tl.hyperedge_wavelets` again.")
    return adata.obsm[key], record["band_columns"], tuple(map(int, record["params"]["scales"]))


def band_columns(band: int, n_bands: int, n_features: int) -> slice:
    """Return where a band lies among the coefficients; -1 is the last."""
    start = check_integer("band", band, -n_bands, n_bands - 1) % n_bands * n_features
    return slice(start, start + n_features)


def check_store(
    adata: AnnData, key: str, store: str | PathLike[str], n_bytes: int, *, overwrite: bool
) -> Path:
    """Return where coefficients may be written, having checked that they fit and that nothing else is lost."""
    path = Path(store).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"`zarr_store`: the folder {str(path.parent)!r} does not exist.")
    if path.exists():
        if _store_id(path) is None:
            raise FileExistsError(f"`zarr_store`: {str(path)!r} exists, and does not hold our coefficients.")
        if not overwrite:
            raise FileExistsError(f"`zarr_store`: {str(path)!r} exists. Pass `overwrite=True` to replace it.")
    for other, record in all_records(adata, kinds.WAVELETS).items():
        if other != key and _linked_store(adata, other, record) == path:
            raise FileExistsError(
                f"`zarr_store`: `obsm[{other!r}]` reads from {str(path)!r}. Delete that first, or choose another."
            )
    if 2 * n_bytes > (free := shutil.disk_usage(path.parent).free):
        raise OSError(
            f"`zarr_store`: the coefficients take {n_bytes / 2**30:,.1f} GiB, and twice that while they are "
            f"written, but {free / 2**30:,.1f} GiB are free. Use another disk, or fewer features or `scales`."
        )
    return path


def store_attributes(store_id: str, names: pd.Index, scales: tuple[int, ...]) -> dict[str, Any]:
    """Return what makes a store readable on its own."""
    about = {
        "format_version": FORMAT_VERSION,
        "id": store_id,
        "scales": list(scales),
        "features": list(names),
    }
    return {_STORE_MARK: about}


def _store_id(path: Path) -> str | None:
    """Return what tells our coefficients at `path` from any that were there before; `None` if none are there."""
    import zarr

    about: Any = zarr.open(path, mode="r").attrs.get(_STORE_MARK) if (path / "zarr.json").is_file() else None
    return None if about is None else about.get("id", "")


def _linked_store(adata: AnnData, key: str, record: Record) -> Path | None:
    """Return the store that `obsm[key]` reads from. Once saved and opened again, it holds its own values."""
    values, store = adata.obsm.get(key), record.get("store")
    is_linked = store is not None and is_dask(values) and store["id"] in values.dask.layers
    return Path(store["path"]) if store is not None and is_linked else None


@dataclass(frozen=True)
class Bands:
    """A feature's name, the scales, and its coefficients: cells x bands."""

    name: str
    scales: tuple[int, ...]
    values: NDArray[np.float32]


def wavelet_source(adata: AnnData, key: str) -> str:
    """Return the name of the features that the wavelets `key` were, or would be, made from."""
    if (record := find_record(adata, key, kinds.WAVELETS)) is not None:
        return record["params"]["use_rep"]
    check_key("key", key, [keys.WAVELETS], "the results of `hgw.tl.hyperedge_wavelets`")
    return keys.FEATURES


def read_feature_bands(
    adata: AnnData, key: str, feature: str | None, scales: Sequence[int] | None, rows: NDArray[np.intp]
) -> Bands:
    """Return the bands of a feature, by default the first, on the section whose cells are `rows`."""
    record = find_record(adata, key, kinds.WAVELETS)
    stored_scales = DEFAULT_SCALES if record is None else check_scales(record["params"]["scales"])
    scales = stored_scales if scales is None else check_scales(scales)
    if (
        record is not None
        and key in adata.obsm
        and scales == stored_scales
        and not why_outdated(adata, record)
    ):
        coefficients, columns, _ = read_bands(adata, key)
        column, name = _locate(columns, feature)
        return Bands(name, scales, np.asarray(coefficients[:, column :: len(columns)])[rows])

    features = open_features(adata, wavelet_source(adata, key), None)
    column, name = _locate(features.columns, feature)
    tissue = features.field.tissue
    section = tissue.section([rows[0] in cells for cells in tissue.cells].index(True), n_jobs=1)
    for block in features.field.blocks:
        if column < block.n_columns:
            break
        column -= block.n_columns
    values = np.empty((adata.n_obs, len(scales)), np.float32)
    tile = block.narrowed(slice(column, column + 1)).open(section)(slice(0, 1))
    section.walk.write_wavelets(tile, scales, values, section.rows, slice(0, 1))
    return Bands(name, scales, values[rows])


def _locate(columns: pd.DataFrame, feature: str | None) -> tuple[int, str]:
    """Find a feature by its full name, or by that of its gene (the mean), pair or label."""
    names = column_names(columns)
    if feature is None:
        return 0, names[0]
    check_key("feature", feature, [*columns["name"], *names], "the features")
    found = np.flatnonzero(names == feature)
    if len(found) == 0:
        found = np.flatnonzero(columns["name"] == feature)
        kind = columns["kind"].to_numpy()[found]
        found = found[kind == kind[0]]
    if len(found) > 1:
        raise ValueError(f"`feature`: {feature!r} could be any of {listing(names[found])}.")
    return int(found[0]), names[found[0]]
