"""The names that a column of niches is given."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from hgw._data.lineage import lineage
from hgw._data.palettes import drop_palette, palette_order, read_palette, write_palette
from hgw._data.records import write_record


def names_key(niche_key: str) -> str:
    """Return the default name of the `obs` column with the names of `niche_key`."""
    return f"{niche_key}_name"


def write_names(
    adata: AnnData, key: str, niches: pd.Categorical, names: list[str], params: Mapping[str, Any]
) -> None:
    """Store the niches `params["niche_key"]` under new names, with their colours."""
    source = params["niche_key"]
    order, stored = palette_order(adata, source), read_palette(adata, source)
    adata.obs[key] = pd.Categorical.from_codes(
        niches.codes, pd.Index(names, dtype=object), ordered=niches.ordered
    )
    drop_palette(adata, key)
    if len(stored) >= len(order):
        write_palette(adata, key, [stored[order.index(name)] for name in niches.categories])
    if key != source:
        table = pd.DataFrame({"niche": niches.categories, "name": names})
        write_record(adata, key, params=params, names=table, lineage=lineage(adata, source, names))
