"""Wavelet coefficients in an AnnData."""

import shutil
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from hgw._data.inputs.arguments import check_integer
from hgw._data.lineage import lineage
from hgw._data.records import FORMAT_VERSION, read_record, write_record

_STORE_MARK = "hgw_wavelets"


def write_wavelets(
    adata: AnnData,
    key: str,
    coefficients: Any,
    *,
    columns: pd.DataFrame,
    scales: tuple[int, ...],
    use_rep: str,
) -> None:
    """Store the coefficients of the features `use_rep`, with a row of `band_columns` for each."""
    adata.obsm[key] = coefficients
    params = {"scales": scales, "use_rep": use_rep}
    write_record(adata, key, params=params, band_columns=columns, lineage=lineage(adata, use_rep, scales))


def read_bands(adata: AnnData, key: str) -> tuple[Any, pd.DataFrame, tuple[int, ...]]:
    """Return the coefficients, the table of a band's columns, and the scales."""
    record = read_record(adata, key, made_by="hgw.tl.hyperedge_wavelets")
    if key not in adata.obsm:
        raise KeyError(f"`obsm[{key!r}]` is missing. Run `hgw.tl.hyperedge_wavelets` first.")
    return adata.obsm[key], record["band_columns"], tuple(map(int, record["params"]["scales"]))


def band_columns(band: int, n_bands: int, n_features: int) -> slice:
    """Return where a band lies among the coefficients; -1 is the last."""
    start = check_integer("band", band, -n_bands, n_bands - 1) % n_bands * n_features
    return slice(start, start + n_features)


def check_store(store: str | PathLike[str], n_bytes: int, *, overwrite: bool) -> Path:
    """Return where coefficients may be written, having checked that they fit and that nothing else is lost."""
    import zarr

    path = Path(store).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"`zarr_store`: the folder {str(path.parent)!r} does not exist.")
    if path.exists():
        if not (path / "zarr.json").is_file() or _STORE_MARK not in zarr.open(path, mode="r").attrs:
            raise FileExistsError(f"`zarr_store`: {str(path)!r} exists, and does not hold our coefficients.")
        if not overwrite:
            raise FileExistsError(f"`zarr_store`: {str(path)!r} exists. Pass `overwrite=True` to replace it.")
    if 2 * n_bytes > (free := shutil.disk_usage(path.parent).free):
        raise OSError(
            f"`zarr_store`: the coefficients take {n_bytes / 2**30:,.1f} GiB, and twice that while they are "
            f"written, but {free / 2**30:,.1f} GiB are free. Use another disk, or fewer features or `scales`."
        )
    return path


def store_attributes(names: pd.Index, scales: tuple[int, ...]) -> dict[str, Any]:
    """Return what makes a store readable on its own."""
    return {_STORE_MARK: {"format_version": FORMAT_VERSION, "scales": list(scales), "features": list(names)}}
