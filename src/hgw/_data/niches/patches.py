"""The connected patches of niches in an AnnData."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data.drawing import read_lifted
from hgw._data.lineage import lineage
from hgw._data.niches.cell_types import read_ordered_niches
from hgw._data.niches.hypergraph import lift_behind
from hgw._data.records import check_replaceable, write_record
from hgw._niches.describe.shapes import find_patches


def patch_key(niche_key: str) -> str:
    """Return the default name of the `obs` column with the patches of `niche_key`."""
    return f"{niche_key}_patch"


def current_patches(adata: AnnData, niche_key: str) -> tuple[pd.Categorical, NDArray[np.int32]]:
    """Return each cell's niche and patch. Patches are quick to find, so stale ones are never read."""
    niches = read_ordered_niches(adata, niche_key)
    _, graph, _ = read_lifted(adata, lift_behind(adata, niche_key))
    return niches, find_patches(graph, np.asarray(niches.codes))


def write_patches(adata: AnnData, key: str, patches: NDArray[np.int32], niche_key: str) -> None:
    """Store each cell's patch."""
    check_replaceable(adata, key, "n_patches")
    adata.obs[key] = patches
    write_record(
        adata,
        key,
        params={"niche_key": niche_key},
        n_patches=int(patches.max()) + 1,
        lineage=lineage(adata, niche_key, patches),
    )
