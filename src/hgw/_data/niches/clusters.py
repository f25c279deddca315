"""Niches in an AnnData."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data import keys
from hgw._data.inputs.labels import read_labels
from hgw._data.lineage import lineage
from hgw._data.records import read_record, write_record
from hgw._niches.cluster.clustering import Niches
from hgw._niches.cluster.tree import Tree


def write_niches(
    adata: AnnData, key: str, niches: Niches, stability: pd.DataFrame | None, params: Mapping[str, Any]
) -> None:
    """Store niches found in the representation `params["use_rep"]`."""
    slots = keys.NicheKeys(key)
    write_labels(adata, key, niches.labels)
    adata.obs = adata.obs.drop(columns=slots.novel, errors="ignore")
    adata.obs[slots.confidence] = niches.confidence
    adata.obs[slots.leaf] = niches.tree.leaves.astype(np.int32)
    niche_of_leaf = np.empty(len(niches.tree.linkage) + 1, np.intp)
    niche_of_leaf[niches.tree.leaves] = niches.labels
    write_record(
        adata,
        key,
        params=params,
        n_clusters=len(niches.mixture.shares),
        mixture=asdict(niches.mixture),
        largest_distance=niches.largest_distance,
        linkage=niches.tree.linkage,
        niche_of_leaf=niche_of_leaf,
        stability=stability,
        lineage=lineage(adata, params["use_rep"], dict(params)),
    )


def write_labels(adata: AnnData, key: str, labels: NDArray[np.integer], names: Any = None) -> None:
    """Store a column of niches, named "0", "1", ... by default, and drop colours that were chosen for others."""
    given = pd.Index(list(map(str, range(labels.max() + 1) if names is None else names)), dtype=object)
    codes, names = given.factorize()
    colors = keys.NicheKeys(key).colors
    if len(adata.uns.get(colors, names)) != len(names):
        del adata.uns[colors]
    adata.obs[key] = pd.Categorical.from_codes(codes[labels], names)


def read_niches(adata: AnnData, key: str) -> pd.Categorical:
    """Return the column of niches that the user named in `niche_key`. Cells may be without one."""
    if key == keys.NICHE and key not in adata.obs:
        raise KeyError(f"`obs[{key!r}]` is missing. Run `hgw.tl.niches` or `hgw.tl.niche_clusters` first.")
    return read_labels(adata, key, "niche_key", allow_missing=True)


def read_tree(adata: AnnData, key: str) -> Tree:
    """Return the nested levels around the niches `key`."""
    record, leaf = read_record(adata, key, made_by="hgw.tl.niches"), keys.NicheKeys(key).leaf
    if "linkage" not in record or leaf not in adata.obs:
        raise KeyError(
            f"{key!r} has no tree (`obs[{leaf!r}]`). Run `hgw.tl.niches` or `hgw.tl.niche_clusters`."
        )
    return Tree(np.asarray(adata.obs[leaf], dtype=np.intp), np.asarray(record["linkage"]))


def read_stability(adata: AnnData, key: str) -> tuple[pd.DataFrame, int]:
    """Return the table of `n_clusters` and `stability` from which a number was chosen, and that number."""
    record = read_record(adata, key, made_by="hgw.tl.niches")
    if "stability" not in record:
        raise KeyError(
            f"The number of niches in {key!r} was given. Run `hgw.tl.niches` without `n_clusters`."
        )
    return record["stability"], int(record["n_clusters"])


def write_level(adata: AnnData, key: str, labels: NDArray[np.intp], niche_key: str, n_clusters: int) -> None:
    """Store another level of the tree of `niche_key`."""
    write_labels(adata, key, labels)
    params = {"niche_key": niche_key, "n_clusters": n_clusters}
    write_record(adata, key, params=params, lineage=lineage(adata, niche_key, n_clusters))
