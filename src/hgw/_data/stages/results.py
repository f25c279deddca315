"""Results on disease stages in an AnnData: abundance tests, stage scores and the table of representations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data import kinds
from hgw._data.records import read_record
from hgw._data.stages.cohort import Cohort
from hgw._data.writing import write_record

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
        kinds.ABUNDANCE,
        params=params,
        abundance=table,
        samples=pd.DataFrame({"donor": cohort.donors, "condition": cohort.conditions}),
        counts=cohort.counts,
    )


def read_abundance(adata: AnnData, key: str) -> Abundance:
    """Return a test, having checked that its niches, donors and conditions are as they were."""
    record = read_record(adata, key, kinds.ABUNDANCE)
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
    best = pd.Categorical.from_codes(scores.argmax(axis=1), dtype=stages.dtype)
    write_record(
        adata,
        key,
        kinds.STAGE_SCORES,
        params=params,
        slots={
            "obsm": {key: scores},
            "obs": {f"{key}_own": own, f"{key}_best": best, f"{key}_specificity": specificity},
        },
        stages=stages.categories,
        resemblance=resemblance,
    )


def write_comparison(
    adata: AnnData,
    key: str,
    folds: pd.DataFrame,
    left_out: Mapping[str, list[str]],
    compared: list[str],
    params: Mapping[str, Any],
) -> None:
    """Store the scores of each representation, split and fold, and the classes that a split left out."""
    named = {split: classes or None for split, classes in left_out.items()}
    write_record(adata, key, kinds.COMPARISON, params=params, folds=folds, left_out=named, compared=compared)


def read_comparison(adata: AnnData, key: str) -> pd.DataFrame:
    """Return the scores of each representation, split and fold."""
    return _as_text(read_record(adata, key, kinds.COMPARISON)["folds"])


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with plain text, which is stored as categories, and rows numbered from 0."""
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str)).reset_index(drop=True)
