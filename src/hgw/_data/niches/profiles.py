"""The genes that describe a column of niches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from hgw._data.inputs.arguments import as_list, check_key
from hgw._data.inputs.expression import Expression, median_total, open_expression
from hgw._data.niches.cell_types import feature_params


def find_genes(
    adata: AnnData, niche_key: str, layer: str | None, gene_symbols: str | None
) -> Expression | None:
    """Return the genes of `layer`; by default of the layer that the features used, or else of `X`."""
    used = feature_params(adata, niche_key).get("layer")
    genes = open_expression(adata, layer=used if layer is None and used in list(adata.layers) else layer)
    if genes is None:
        return None
    names = genes.names.astype(object)
    if gene_symbols is not None:
        check_key("gene_symbols", gene_symbols, adata.var.columns, "`var`")
        symbols = np.asarray(adata.var[gene_symbols], dtype=object)[genes.columns]
        names = np.where(pd.isna(symbols), names, symbols.astype(str))
    # Told apart as `var_names_make_unique` would, since tables and plots know a gene by its name.
    return replace(genes, names=np.array(list(make_index_unique(pd.Index(names, dtype=object))), dtype=str))


def read_marker_values(
    adata: AnnData,
    niche_key: str,
    *,
    genes: str | Sequence[str] | None,
    layer: str | None,
    gene_symbols: str | None,
    normalize: bool | Literal["auto"],
    n_jobs: int | None,
) -> Expression:
    """Return genes as the features read them: scaled and logged on the fly, unless they are already."""
    if not isinstance(normalize, bool) and normalize != "auto":
        raise ValueError(f"`normalize` must be 'auto', True or False, not {normalize!r}.")
    expression = find_genes(adata, niche_key, layer, gene_symbols)
    if expression is None:
        raise ValueError("There are no genes to find markers among. See `hgw.get.niche_enrichment` instead.")
    if genes is not None and not as_list(genes):
        raise ValueError("`genes` is empty. Leave it out to take all genes.")
    wanted = None if genes is None else pd.unique(expression.locate(genes, "genes"))
    survey = expression.survey(n_jobs)
    if survey.are_unlogged if normalize == "auto" else normalize:
        if survey.has_negatives:
            raise ValueError(
                "`normalize=True` needs values that are not negative; these look scaled already."
            )
        expression = expression.logged(survey.totals, median_total(survey.totals))
    return expression if wanted is None else expression.take(wanted)
