"""The tree behind any column of niches: those found, a level cut from them, or their names."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data.lineage import find_source
from hgw._data.niches.cell_types import read_ordered_niches
from hgw._data.niches.clusters import read_tree


def clustering_behind(adata: AnnData, niche_key: str) -> str:
    """Return the name of the niches that `niche_key` was made from, or its own."""
    return find_source(adata, niche_key, "linkage") or niche_key


def read_labelled_tree(adata: AnnData, niche_key: str) -> tuple[NDArray[np.float64], pd.Categorical]:
    """Return the merges of the leaves, and each leaf's niche; a leaf whose cells were dropped has none."""
    niches = read_ordered_niches(adata, niche_key)
    tree = read_tree(adata, clustering_behind(adata, niche_key))
    known = niches.codes >= 0
    of_leaves = np.full(len(tree.linkage) + 1, -1)
    of_leaves[tree.leaves[known]] = niches.codes[known]
    if (of_leaves[tree.leaves[known]] != niches.codes[known]).any():
        raise ValueError(
            f"`niche_key`: `obs[{niche_key!r}]` no longer follows the tree. Run `hgw.tl.cut_niches` or "
            "`hgw.tl.name_niches` again if the niches were found anew."
        )
    return tree.linkage, pd.Categorical.from_codes(of_leaves, niches.categories)
