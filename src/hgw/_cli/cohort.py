"""`hgw niches` on a cohort: the tests between donors, and the checks of the study's design."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.console import Run, in_flags
from hgw._cli.inputs import spelled
from hgw._cli.requests import NicheRequest

_UNEQUAL_TISSUE = 2  # times as many cells a donor; beyond it the sampling, not chance, tends to be the cause
_BATCH_NAME = re.compile(r"(batch|slide|run|tma|plate)([\W_]?(id|name|no|number))?", re.IGNORECASE)
_CONFOUNDED = 0.5  # of the condition's variation among donors; a batch that explains more can pass for it


@dataclass
class CohortResults:
    """What the tests stored, and why any that were due could not be made."""

    types: str | None
    """The cell types that the tests used, if there are any."""
    keys: list[str] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)


def analyse_cohort(run: Run, adata: AnnData, request: NicheRequest, types: str | None) -> CohortResults:
    """Run every test that the options allow. `types` is a column of cell types, if there is one."""
    results, border = CohortResults(types), None
    if request.condition is not None and request.donor is not None:
        run.step("Comparing conditions")
        _compare_conditions(adata, request, request.condition, request.donor, results)
        tests = hgw.get.niche_abundance(adata).sort_values("pvalue")
        border = tests["niche"].iloc[0] if adata.obs["niche"].nunique() > 1 else None
    if request.time is not None:
        run.step("Relating the niches to survival")
        _fit_survival(adata, request)
        results.keys.append("niche_survival")
    if request.distance_to is not None:
        try:
            border = spelled(
                "--distance-to", request.distance_to, adata.obs["niche"].cat.categories, "niches"
            )
        except KeyError as error:  # only known now, and no reason to withhold the rest
            run.warn(error.args[0])
    if border is not None:
        hgw.tl.niche_distance(adata, border, n_jobs=request.jobs)
        results.keys.append("niche_distance")
    return results


def _compare_conditions(
    adata: AnnData,
    request: NicheRequest,
    condition: str,
    donor: str,
    results: CohortResults,
) -> None:
    is_score = holds_scores(adata, condition)
    is_trend = getattr(adata.obs[condition].dtype, "ordered", False)
    design: dict[str, Any] = {
        "condition_key": condition,
        "donor_key": donor,
        "covariates": request.covariates or None,
        "paired": request.paired,
        "reference": request.reference,
        "pairwise": request.reference is None and not is_score and not is_trend,
        "rng": request.seed,
    }
    hgw.tl.niche_abundance(adata, **design)
    results.keys.append("niche_abundance")

    makeup = ["cell_types", "contacts"] if results.types else ["contacts"]
    optional: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {}
    optional["niche_makeup"] = (
        hgw.tl.niche_differences,
        design | {"features": makeup, "labels": results.types},
    )
    if adata.n_vars:
        optional["niche_differences"] = hgw.tl.niche_differences, design | {"layer": request.layer}
    if not is_score:
        optional["stage_scores"] = (
            hgw.tl.stage_scores,
            {"condition_key": condition, "donor_key": donor, "rng": request.seed},
        )
    for key, (function, arguments) in optional.items():
        try:
            function(adata, key_added=key, n_jobs=request.jobs, **arguments)
            results.keys.append(key)
        except (
            ValueError
        ) as error:  # too few donors or cells for this one, which is no reason to withhold the others
            results.omitted[key] = in_flags(str(error))


def _fit_survival(adata: AnnData, request: NicheRequest) -> None:
    hgw.tl.niche_survival(
        adata,
        time_key=str(request.time),
        event_key=str(request.event),
        donor_key=str(request.donor),
        covariates=request.covariates or None,
        rng=request.seed,
    )


def holds_scores(adata: AnnData, condition: str) -> bool:
    """Say whether the condition is a continuous score, and not groups or stages."""
    return adata.obs[condition].dtype.kind in "iuf"


def check_design(run: Run, adata: AnnData, request: NicheRequest) -> None:
    """Warn of what differs between the conditions besides the biology, and refuse unclear outcomes."""
    if request.time is not None:  # tried on one niche now, so that a mistake does not wait for the real ones
        _fit_survival(AnnData(obs=adata.obs.assign(niche="all")), request)
    if request.condition is None or request.donor is None:
        return
    cells = pd.DataFrame({"donor": adata.obs[request.donor], "condition": adata.obs[request.condition]})
    if holds_scores(adata, request.condition) and cells["condition"].nunique() > 2:
        is_high = cells["condition"] > cells.drop_duplicates()["condition"].median()
        cells["condition"] = is_high.map({True: "high scores", False: "low scores"}).where(
            cells["condition"].notna()
        )
    sizes = (
        cells.groupby(["condition", "donor"], observed=True)
        .size()
        .groupby("condition", observed=True)
        .median()
    )
    if sizes.max() >= _UNEQUAL_TISSUE * sizes.min():
        run.warn(
            f"The conditions have unequal amounts of tissue: a typical donor has {sizes.max():,.0f} cells in "
            f"{str(sizes.idxmax())!r} and {sizes.min():,.0f} in {str(sizes.idxmin())!r}. The tests allow for that, but "
            "not for different regions having been imaged."
        )
    for batch in adata.obs:
        is_batch = batch == request.batch or _BATCH_NAME.fullmatch(str(batch))
        if not is_batch or batch in (request.condition, request.donor):
            continue
        if _share_explained(cells.assign(batch=adata.obs[batch])) >= _CONFOUNDED:
            run.warn(
                f"The column {batch!r} follows the condition, so a technical difference between its groups would "
                "pass for biology, in genes above all. Name it in --covariates to see what stands without it."
            )


def _share_explained(cells: pd.DataFrame) -> float:
    """Return the adjusted R² of the donors' conditions on their batches; 0 if batches are not shared among donors."""
    samples = cells.dropna().drop_duplicates()
    conditions = pd.get_dummies(samples["condition"].astype(str), dtype=float)
    n_samples, n_batches = len(samples), samples["batch"].nunique()
    if n_samples <= n_batches or conditions.shape[1] < 2:
        return 0
    if samples.groupby("batch", observed=True)["donor"].nunique().median() < 2:
        return 0
    within = conditions - conditions.groupby(samples["batch"].to_numpy()).transform("mean")
    return float(1 - np.square(within).sum().sum() / (n_samples - n_batches) / conditions.var().sum())
