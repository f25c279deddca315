"""Wavelet coefficients in an AnnData."""

from typing import Any

import pandas as pd
from anndata import AnnData

from hgw._data.arguments import check_integer
from hgw._data.lineage import lineage
from hgw._data.records import read_record, write_record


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
