"""Tables of the results on disease stages."""

from typing import Literal

import numpy as np
import pandas as pd

from hgw._data.inputs.arguments import check_choice
from hgw._data.inputs.containers import Data, get_table
from hgw._data.stages.results import ABUNDANCE, COMPARISON, read_abundance, read_comparison


def niche_abundance(
    data: Data, *, by: Literal["niche", "donor"] = "niche", key: str = ABUNDANCE, table_key: str | None = None
) -> pd.DataFrame:
    """Return the result of :func:`hgw.tl.niche_abundance`.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table.
    by
        `"niche"` for the tests, or `"donor"` for the counts behind them.
    key
        The `key_added` of the test.
    table_key
        The table of a SpatialData that has several.

    Returns
    -------
    By donor, a row for each `donor`, `condition` and `niche`, with `n_cells` and `share`. By niche, a row for
    each `niche`, with:

    - `effect`, `ci_low`, `ci_high`: the change in 2 arcsin(sqrt(share)), Cohen's h, with its 95% interval.
    - `share_change`: the same contrast in plain shares.
    - `pvalue`, `padj`: for a change that other niches' changes do not explain, and its false discovery rate.
    - `pvalue_share`: for any change in the share, including making room for another niche.
    - `share`, `n_donors`: the mean share, and the number of donors that have the niche.
    - `contrast`: `per stage`, `per unit`, or `B vs A`; among several groups, the two furthest apart.
    - `note`: which donors were left out, and why there are no p-values; otherwise empty.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(3000, n_sections=6, n_genes=5)
    >>> hgw.tl.niche_abundance(adata, condition_key="stage", donor_key="donor", niche_key="domain")
    >>> list(hgw.get.niche_abundance(adata, by="donor"))
    ['donor', 'condition', 'niche', 'n_cells', 'share']
    """
    check_choice("by", by, ("niche", "donor"))
    test = read_abundance(get_table(data, table_key), key)
    if by == "niche":
        return test.table
    n_samples, n_niches = test.counts.shape
    rows = test.samples.iloc[np.repeat(np.arange(n_samples), n_niches)].reset_index(drop=True)
    return rows.assign(
        niche=np.tile(test.table["niche"], n_samples),
        n_cells=test.counts.flatten(),
        share=(test.counts / test.counts.sum(axis=1, keepdims=True)).ravel(),
    )


def representation_comparison(
    data: Data,
    *,
    by: Literal["representation", "fold"] = "representation",
    key: str = COMPARISON,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return the result of :func:`hgw.tl.compare_representations`.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table.
    by
        `"representation"` for means over the folds, or `"fold"` for each fold.
    key
        The `key_added` of the comparison.
    table_key
        The table of a SpatialData that has several.

    Returns
    -------
    A row for each `split` and `representation`, with `n_features`, `n_classes`, and the scores `vendi`,
    `accuracy`, `balanced_accuracy`, `f1` and `auroc`. Their standard deviations over the folds are in
    `vendi_sd` and so on. By fold, there is a row for each `fold` instead.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(1200, n_sections=6, n_genes=10)
    >>> hgw.tl.compare_representations(adata, target="stage", donor_key="donor", methods=[], use_rep="X")
    >>> hgw.get.representation_comparison(adata)[["split", "representation", "n_features"]].values.tolist()
    [['donor', 'X', 10]]
    """
    check_choice("by", by, ("representation", "fold"))
    folds = read_comparison(get_table(data, table_key), key)
    if by == "fold":
        return folds
    scores = folds.drop(columns="fold").groupby(
        ["split", "representation", "n_features", "n_classes"], sort=False
    )
    return scores.mean().join(scores.std().add_suffix("_sd")).reset_index()
