"""`hgw niches` on a cohort: the chapters on conditions, survival and the distance to a niche."""

from functools import partial
from typing import Any

import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.cohort import CohortResults, holds_scores
from hgw._cli.console import in_flags
from hgw._cli.inputs import count
from hgw._cli.report import Chapter, Report
from hgw._cli.requests import NicheRequest

FDR = 0.05  # the false discovery rate at which the report names a finding
_MOST_NAMED = 5  # features in a sentence
_PROFILED_GENES = 6

_TEST_HEADINGS = {"pvalue": "P-value", "padj": "False discovery rate", "n_donors": "Donors with the niche"}
_KINDS = {"cell_types": "cell type", "contacts": "neighbour"}


def write_cohort(
    report: Report,
    adata: AnnData,
    request: NicheRequest,
    results: CohortResults,
    sections: list[str],
) -> None:
    """Add a chapter for each result. `sections` are those that maps show."""
    if request.condition is not None:
        _abundance(report, adata, request.condition)
        _within_niches(report, adata, results)
        _stage_scores(report, adata, results, sections)
    if "niche_survival" in results.keys:
        _survival(report, adata, request)
    if "niche_distance" in results.keys:
        _distance(report, adata, request, results.types)


def _finding(tests: pd.DataFrame, found: list[str], lead: str, nothing: str) -> str:
    if tests["padj"].isna().all():
        return "The design allows no test, so the effects are descriptions only."
    if not found:
        return f"{nothing} at a false discovery rate of {FDR:.0%}."
    more = f"; and {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return f"At a false discovery rate of {FDR:.0%}, {lead}: {'; '.join(found[:_MOST_NAMED])}{more}."


def _notes(tests: pd.DataFrame) -> str:
    return " ".join(filter(None, tests["note"].unique()))


def _abundance(report: Report, adata: AnnData, condition: str) -> None:
    tests, names = hgw.get.niche_abundance(adata), report.names
    changed = [
        f"{names[row.niche]} by {100 * row.share_change:+.2g} percentage points, {row.contrast}"
        for row in tests[tests["padj"] <= FDR].sort_values("pvalue").itertuples()
    ]
    chapter = report.chapter(
        "Differences between conditions",
        f"Each niche's share of a donor's cells, against {condition!r}. Donors are the replicates. {_notes(tests)}",
    )
    chapter.found(_finding(tests, changed, "these niches changed", "No niche changed"))
    chapter.figure(
        "niche_abundance",
        partial(hgw.pl.niche_abundance, adata),
        "A point for each donor, and a bar at each mean. The false discovery rate (FDR) is for a change that other "
        "niches' changes do not explain.",
    )
    headings = {
        "niche": "Niche",
        "contrast": "Comparison",
        "share": "Mean share (%)",
        "share_change": "Change (percentage points)",
    }
    chapter.table("niche_abundance.csv", tests, "The tests", headings | _TEST_HEADINGS, folded=False)
    headings = {
        "niche": "Niche",
        "donor": "Donor",
        "condition": "Condition",
        "n_cells": "Cells",
        "share": "Share (%)",
    }
    donors = hgw.get.niche_abundance(adata, by="donor")
    chapter.table("niche_donors.csv", donors, "Each donor's shares", headings)


def _within_niches(report: Report, adata: AnnData, results: CohortResults) -> None:
    chapter = report.chapter("Differences within niches", "A niche can keep its size and still change.")
    parts = [("niche_differences", "Genes", _genes), ("niche_makeup", "Cell types and neighbours", _makeup)]
    for key, what, describe in parts:
        if key in results.keys:
            describe(chapter, adata)
        elif key in results.omitted:
            chapter.text += f" {what} were not compared. {results.omitted[key]}"


def _genes(chapter: Chapter, adata: AnnData) -> None:
    tests = hgw.get.niche_differences(adata)
    n_niches = tests[tests["padj"] <= FDR].groupby("feature", sort=False)["niche"].nunique()
    found = [f"{gene} in {count(number, 'niche')}" for gene, number in n_niches.items()]
    chapter.found(
        _finding(tests, found, "these genes differ within niches", "No gene differs within a niche")
    )
    if len(widespread := n_niches[n_niches > max(1, tests["niche"].nunique() / 2)]):
        chapter.run.warn(
            f"Most niches differ between the conditions in {count(len(widespread), 'gene')}, such as "
            f"{widespread.index[0]!r}. That is a change across the whole tissue, or else a batch that follows the "
            "condition: check that the conditions were processed together."
        )
    chapter.figure(
        "niche_differences",
        partial(hgw.pl.niche_differences, adata),
        f"The genes that differ most clearly; a star marks a false discovery rate of {FDR:.0%}. They are compared "
        "as measured, without batch correction.",
    )
    is_scaled = adata.uns["niche_differences"]["params"]["values"] == "scaled"
    effect = "Difference of means" if is_scaled else "log₂ fold change"
    headings = {
        "niche": "Niche",
        "feature": "Gene",
        "contrast": "Comparison",
        "effect": effect,
    } | _TEST_HEADINGS
    chapter.table("niche_differences.csv", tests, "Genes", headings)


def _makeup(chapter: Chapter, adata: AnnData) -> None:
    tests, names, found = hgw.get.niche_differences(adata, key="niche_makeup"), chapter.names, []
    for row in tests[tests["padj"] <= FDR].itertuples():
        what = f"border with {names[row.feature]}" if row.kind == "contacts" else f"of {row.feature}"
        found.append(f"{names[row.niche]} has {'more' if row.effect > 0 else 'less'} {what}, {row.contrast}")
    nothing = "No niche differs in its cell types or neighbours"
    chapter.found(_finding(tests, found, "these niches differ in make-up", nothing))
    captions = {
        "cell_types": "Each cell type's share of a niche.",
        "contacts": "Each neighbour's share of a niche's border.",
    }
    for kind in sorted(set(tests["kind"])):
        draw = partial(hgw.pl.niche_differences, adata, key="niche_makeup", kind=kind)
        chapter.figure(f"niche_{kind}", draw, f"{captions[kind]} Red is a rise, and blue a fall.")
    headings = {
        "niche": "Niche",
        "kind": "What",
        "feature": "Which",
        "contrast": "Comparison",
        "effect": "Change in share (Cohen's h)",
    }
    neighbours = tests["feature"].map(names).where(tests["kind"] == "contacts")
    shown = tests.assign(feature=neighbours.fillna(tests["feature"]), kind=tests["kind"].map(_KINDS))
    chapter.table(
        "niche_makeup.csv", tests, "Cell types and neighbours", headings | _TEST_HEADINGS, shown=shown
    )


def _stage_scores(report: Report, adata: AnnData, results: CohortResults, sections: list[str]) -> None:
    title = "Tissue that marks a condition"
    if "stage_scores" in results.omitted:
        report.chapter(title, f"This was not tested. {results.omitted['stage_scores']}")
    if "stage_scores" not in results.keys:
        return
    marking = hgw.get.stage_scores(adata).query("share_marking > 0")
    found = [f"{100 * row.share_marking:.3g}% of cells mark {row.stage!r}" for row in marking.itertuples()]
    finding = (
        f"At a false discovery rate of {FDR:.0%}, {'; '.join(found)}."
        if found
        else (
            f"No place marks a condition at a false discovery rate of {FDR:.0%}; that takes four donors in each."
        )
    )
    chapter = report.chapter(
        title,
        "Without regard to the niches: which cells lie in surroundings that one condition has more of than chance "
        "explains?",
    )
    chapter.found(finding)
    if found:
        draw = partial(hgw.pl.stage_scores, adata, sections=sections)
        chapter.figure("niche_stage_scores", draw, "The cells that mark a condition, in its colour.")
    table = hgw.get.stage_scores(adata, groupby="niche").rename(columns={"group": "niche"})
    headings = {
        "niche": "Niche",
        "stage": "Condition",
        "score": "How typical of it (0 to 1)",
        "share_marking": "Cells that mark it (%)",
    }
    chapter.table("niche_stage_scores.csv", table, "By niche", headings)


def _survival(report: Report, adata: AnnData, request: NicheRequest) -> None:
    tests, names = hgw.get.niche_survival(adata), report.names
    found = [
        f"more of {names[row.niche]} goes with {'earlier' if row.hazard_ratio > 1 else 'later'} events "
        f"(hazard ratio {row.hazard_ratio:.2g})"
        for row in tests[tests["padj"] <= FDR].itertuples()
    ]
    chapter = report.chapter(
        "Survival",
        f"Each niche's share of a donor's cells, against {request.time!r}, with "
        f"{count(tests['n_events'].iloc[0], 'event')}. {_notes(tests)}",
    )
    chapter.found(_finding(tests, found, "these niches go with survival", "No niche goes with survival"))
    chapter.figure(
        "niche_survival",
        partial(hgw.pl.niche_survival, adata),
        "Kaplan-Meier curves, with the donors still at risk below them. The hazard ratio (HR) is from a Cox model, for "
        "one standard deviation of the share.",
    )
    headings = {
        "niche": "Niche",
        "hazard_ratio": "Hazard ratio",
        "ci_low": "95% interval: from",
        "ci_high": "to",
    }
    chapter.table("niche_survival.csv", tests, "The Cox models", headings | _TEST_HEADINGS, folded=False)


def _distance(report: Report, adata: AnnData, request: NicheRequest, types: str | None) -> None:
    (niche,) = adata.uns["niche_distance"]["inside"]["niche"]
    chapter = report.chapter(
        "Across a niche's border",
        f"What lies inside and around niche {report.names[niche]}. --distance-to chooses another than the one whose "
        "share changes most clearly. Distances are in the units of the coordinates, and negative inside.",
    )
    has_groups = request.condition is not None and not holds_scores(adata, request.condition)
    options: dict[str, Any] = {
        "condition_key": request.condition if has_groups else None,
        "donor_key": request.donor,
        "n_jobs": request.jobs,
    }
    if types is not None:
        options["labels"] = types
    else:
        markers = hgw.get.niche_markers(adata, n_genes=_PROFILED_GENES, n_jobs=request.jobs)
        options["genes"] = list(markers.loc[markers["niche"] == niche, "gene"])
    try:
        table = hgw.get.niche_distance(adata, **options)
        chapter.figure(
            "niche_distance",
            partial(hgw.pl.niche_distance, adata, **options),
            "A line is the mean of the donors, and its band the standard deviation among them. The niche is shaded.",
        )
    except ValueError as error:  # no border, or too few cells along it
        chapter.text += f" There is nothing to draw. {in_flags(str(error))}"
        return
    what = (
        {"feature": "Gene", "mean": "Mean expression"}
        if types is None
        else {"feature": "Cell type", "mean": "Share"}
    )
    headings = {"condition": "Condition", "donor": "Donor", "distance": "Distance", "n_cells": "Cells"} | what
    chapter.table("niche_distance.csv", table, "Each donor's profile", headings)
