"""Columns of `obs` that put cells in groups."""

import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._data.inputs.arguments import check_key
from hgw._data.records import check_slot


def read_labels(adata: AnnData, key: str, argument: str, *, allow_missing: bool = False) -> pd.Categorical:
    """Return `obs[key]`, which the user named in `argument`, with the categories in use, as text."""
    check_key(argument, key, adata.obs.columns, "`obs`")
    check_slot(adata, "obs", key)
    labels = pd.Categorical(adata.obs[key])
    in_use = pd.unique(labels.codes)
    labels = labels.set_categories(labels.categories[sorted(in_use[in_use >= 0])])
    if not allow_missing and (missing := int(labels.isna().sum())):
        raise ValueError(f"`{argument}`: `obs[{key!r}]` is missing for {missing:,} cells. Fill or drop them.")
    codes, names = pd.factorize(labels.categories.astype(str))  # 1 and "1" are one label
    merged = np.append(codes, -1)[labels.codes]
    return pd.Categorical.from_codes(merged, pd.Index(names, dtype=object), ordered=labels.ordered)
