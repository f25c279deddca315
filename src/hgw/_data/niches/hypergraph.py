"""The lifted hypergraph in an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hgw._data import keys
from hgw._data.inputs.lazy import loaded
from hgw._data.inputs.space import read_points, read_sections
from hgw._data.lineage import find_source, lineage
from hgw._data.records import find_record, write_record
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
    adata.obsp[slots.incidence], adata.obsp[slots.graph], adata.obsp[slots.pruned] = incidence, graph, pruned
    write_record(
        adata,
        key,
        params=params,
        sections=sections,
        n_cells=adata.n_obs,
        n_memberships=incidence.nnz,
        lineage=lineage(adata, None, incidence.indptr, graph.indices),
    )


def read_lift(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return the record of a lift, having checked that it is of these cells."""
    record, slots = find_record(adata, key), keys.HypergraphKeys(key)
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
    params = read_lift(adata, key)["params"]
    library_key, spatial_key = params.get("library_key"), params["spatial_key"]
    if library_key is not None and library_key not in adata.obs:
        raise KeyError(f"The sections, `obs[{library_key!r}]`, are gone. Run `hgw.pp.lift_hypergraph` again.")
    return Tissue(
        sparse.csr_array(adata.obsp[keys.HypergraphKeys(key).incidence]),
        split_cells(np.asarray(read_sections(adata, library_key).codes)),
        read_points(adata, spatial_key) if spatial_key in adata.obsm else None,
    )


def lift_for(adata: AnnData, niche_key: str) -> str:
    """Return the name under which to lift for the niches `niche_key`, so that the default ones keep theirs."""
    is_taken = niche_key != keys.NICHE and find_record(adata, keys.HYPERGRAPH) is not None
    return f"{niche_key}_{keys.HYPERGRAPH}" if is_taken else keys.HYPERGRAPH


def lift_behind(adata: AnnData, key: str) -> str:
    """Return the name of the lift that the result `key` was made from; the default one if none is on record."""
    return find_source(adata, key, "n_memberships") or keys.HYPERGRAPH
