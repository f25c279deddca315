"""The lifted hypergraph in an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hgw._data import keys, kinds
from hgw._data.inputs.lazy import loaded
from hgw._data.inputs.space import read_points, read_sections
from hgw._data.records import Record, all_records, find_record, find_source
from hgw._data.writing import write_record
from hgw._execution.cluster import is_dask
from hgw._hypergraph.sections import Tissue, split_cells


def write_hypergraph(
    adata: AnnData,
    key: str,
    *,
    incidence: Any,
    graph: Any,
    pruned: Any,
    sections: pd.DataFrame,
    params: Mapping[str, Any],
) -> None:
    """Store a lift, with the table that describes its `sections`."""
    slots = keys.HypergraphKeys(key)
    write_record(
        adata,
        key,
        kinds.LIFT,
        params=params,
        slots={"obsp": {slots.incidence: incidence, slots.graph: graph, slots.pruned: pruned}},
        content=(incidence.indptr, graph.indices),
        sections=sections,
        n_memberships=incidence.nnz,
    )


def read_lift(adata: AnnData, key: str) -> Record:
    """Return the record of a lift, having checked that it is of these cells."""
    record, slots = find_record(adata, key, kinds.LIFT), keys.HypergraphKeys(key)
    slot = slots.incidence
    if record is None or slot not in adata.obsp:
        raise KeyError(
            f"There is no hypergraph (`obsp[{slot!r}]` with `uns[{key!r}]`). Run `hgw.pp.lift_hypergraph` "
            "first, and again after subsetting or concatenating."
        )
    for name in (slot, slots.graph, slots.pruned):
        if is_dask(adata.obsp.get(name)):
            adata.obsp[name] = loaded(adata.obsp[name])
    if record["n_cells"] != adata.n_obs or record["n_memberships"] != adata.obsp[slot].nnz:
        raise ValueError(
            f"The hypergraph was lifted from other cells ({record['n_cells']:,}; there are now "
            f"{adata.n_obs:,}). Run `hgw.pp.lift_hypergraph` again after subsetting or concatenating."
        )
    return record


def read_tissue(adata: AnnData, key: str) -> Tissue:
    """Return the lift `key`, ready to compute on."""
    record = read_lift(adata, key)
    library_key, spatial_key = record["params"].get("library_key"), record["params"]["spatial_key"]
    if library_key is not None and library_key not in adata.obs:
        raise KeyError(f"The sections, `obs[{library_key!r}]`, are gone. Run `hgw.pp.lift_hypergraph` again.")
    cells = split_cells(np.asarray(read_sections(adata, library_key).codes))
    if sorted(map(len, cells)) != sorted(record["sections"]["n_cells"]):
        raise ValueError(
            f"The sections, `obs[{library_key!r}]`, have changed. Run `hgw.pp.lift_hypergraph` again."
        )
    return Tissue(
        sparse.csr_array(adata.obsp[keys.HypergraphKeys(key).incidence]),
        cells,
        read_points(adata, spatial_key) if spatial_key in adata.obsm else None,
    )


def choose_lift(adata: AnnData, key: str = keys.HYPERGRAPH) -> str:
    """Return the `key` that the user named. For the default, the only lift will do, whatever its name."""
    if key != keys.HYPERGRAPH or key in adata.uns:
        return key
    lifts = all_records(adata, kinds.LIFT)
    return next(iter(lifts)) if len(lifts) == 1 else key


def lift_behind(adata: AnnData, key: str) -> str:
    """Return the name of the lift that the result `key` was made from; the default one if none is on record."""
    return find_source(adata, key, kinds.LIFT) or choose_lift(adata)
