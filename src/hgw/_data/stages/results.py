"""Results on disease stages in an AnnData: abundance tests, stage scores and the table of representations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data.lineage import is_outdated, lineage
from hgw._data.records import read_record, write_record
from hgw._data.stages.cohort import Cohort

ABUNDANCE = "niche_abundance"
STAGE_SCORES = "stage_scores"
COMPARISON = "representation_comparison"


@dataclass(frozen=True)
class Abundance:
    """A stored abundance test."""

    table: pd.DataFrame
    samples: pd.DataFrame
    counts: NDArray[np.int64]
    params: Mapping[str, Any]


def write_abundance(
    adata: AnnData, key: str, table: pd.DataFrame, cohort: Cohort, params: Mapping[str, Any]
) -> None:
    """Store the test of the niches `params["niche_key"]`, with the counts behind it."""
    write_record(
        adata,
        key,
        params=params,
        abundance=table,
        samples=pd.DataFrame({"donor": cohort.donors, "condition": cohort.conditions}),
        counts=cohort.counts,
        lineage=lineage(adata, params["niche_key"]),
    )


def read_abundance(adata: AnnData, key: str) -> Abundance:
    """Return a test, having checked that its niches have not been found anew since."""
    record = _read(adata, key, "abundance", "hgw.tl.niche_abundance")
    if is_outdated(adata, key):
        raise ValueError(
            f"The niches have changed since {key!r} was made. Run `hgw.tl.niche_abundance` again."
        )
    return Abundance(_as_text(record["abundance"]), record["samples"], record["counts"], record["params"])


def write_stage_scores(
    adata: AnnData,
    key: str,
    scores: NDArray[np.float32],
    stages: pd.Categorical,
    *,
    own: NDArray[np.float32],
    specificity: NDArray[np.float32],
    resemblance: NDArray[np.float64],
    params: Mapping[str, Any],
) -> None:
    """Store cells' scores, a column for each category of `stages`, and their summaries."""
    adata.obsm[key] = scores
    adata.obs[f"{key}_own"] = own
    adata.obs[f"{key}_best"] = pd.Categorical.from_codes(scores.argmax(axis=1), dtype=stages.dtype)
    adata.obs[f"{key}_specificity"] = specificity
    write_record(adata, key, params=params, stages=stages.categories, resemblance=resemblance)


def write_comparison(
    adata: AnnData,
    key: str,
    folds: pd.DataFrame,
    left_out: Mapping[str, list[str]],
    params: Mapping[str, Any],
) -> None:
    """Store the scores of each representation, split and fold, and the classes that a split left out."""
    named = {split: classes or None for split, classes in left_out.items()}
    write_record(adata, key, params=params, folds=folds, left_out=named)


def read_comparison(adata: AnnData, key: str) -> pd.DataFrame:
    """Return the scores of each representation, split and fold."""
    return _as_text(_read(adata, key, "folds", "hgw.tl.compare_representations")["folds"])


def _read(adata: AnnData, key: str, field: str, made_by: str) -> Mapping[str, Any]:
    record = read_record(adata, key, made_by=made_by)
    if field not in record:
        raise KeyError(f"`key`: `uns[{key!r}]` is not a result of `{made_by}`.")
    return record


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with plain text, which is stored as categories, and rows numbered from 0."""
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str)).reset_index(drop=True)
