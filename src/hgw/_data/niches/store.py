"""The zarr store of `tl.niches`: an AnnData without `X`, whose large matrices are streamed into it."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._data import kinds
from hgw._data.inputs.lazy import loaded
from hgw._data.records import all_records
from hgw._data.stores import NICHES, Store, StorePath, new_store

# How anndata tells what a group of a zarr store is.
_MAPPING = {"encoding-type": "dict", "encoding-version": "0.1.0"}
_ANNDATA = {"encoding-type": "anndata", "encoding-version": "0.1.0"}
_OTHER_BYTES_A_CELL = 120  # beside the embedding: the graph and the hypergraph with k = 1, and `obs`


@contextmanager
def niche_store(
    adata: AnnData,
    path: StorePath,
    writes: Mapping[str, kinds.Kind],
    *,
    inputs: Collection[str],
    n_comps: int,
    overwrite: bool,
) -> Iterator[Store]:
    """Yield a store for the results that a call `writes`, and then add the annotations and its `inputs` in `obsm`."""
    import zarr

    slots = [slot for key, kind in writes.items() for slot in kind.slots(key)]
    slots += [("obsm", key) for key in inputs]
    n_bytes = adata.n_obs * (4 * n_comps + _OTHER_BYTES_A_CELL)
    with new_store(adata, path, NICHES, replaces=slots, n_bytes=n_bytes, overwrite=overwrite) as store:
        # What anndata cannot write is refused before the work and not after it.
        _write(zarr.create_group({}), obs=adata.obs.head(), var=adata.var, uns=dict(adata.uns))
        root = zarr.create_group(store.draft, attributes=_ANNDATA | store.attributes())
        obsm, _ = (root.create_group(place, attributes=_MAPPING) for place in ("obsm", "obsp"))
        yield store
        lifts = [record for key, record in all_records(adata, kinds.LIFT).items() if key in writes]
        wanted = {name for place, name in slots if place == "obsm"}
        wanted |= {lift["params"]["spatial_key"] for lift in lifts}
        for key in wanted & set(adata.obsm) - set(obsm):
            if (store.path / "obsm" / key).exists():  # it may be read from the store that is about to go
                adata.obsm[key] = loaded(adata.obsm[key])
            _write(obsm, **{key: loaded(adata.obsm[key])})
        _write(root, obs=adata.obs, var=adata.var, uns=dict(adata.uns))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")  # which `read_lazy` asks for
            zarr.consolidate_metadata(store.draft)


def _write(group: Any, /, **elements: Any) -> None:
    with anndata.settings.override(allow_write_nullable_strings=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "zarr v3 autosharding")
        for name, value in elements.items():
            anndata.io.write_elem(
                group, name, _with_categories(value) if isinstance(value, pd.DataFrame) else value
            )


def _with_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its text as categories, which can be saved even where values are missing."""
    table = table.copy(deep=False)
    for column in table.columns[table.dtypes == np.dtype(object)]:
        table[column] = table[column].map(str, na_action="ignore").astype("category")
    return table
