"""`hgw niches` and `hgw demo`: the tables, the figures and the page."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex

import hgw
from hgw._cli.cohort import CohortResults
from hgw._cli.cohort_report import write_cohort
from hgw._cli.console import Run, in_flags
from hgw._cli.exports import write_exports
from hgw._cli.inputs import column_noun, count, row_noun
from hgw._cli.report import Report, as_facts
from hgw._cli.requests import NicheRequest

_NAMES = "niche_name"
_MOST_MAPS = 150  # sections in the map; of more, an even choice is shown
_LARGEST_NAMED = 3  # niches in the first line
# A section's graph is worth checking beyond these, which the public tissues of the benchmarks stay well within.
_ISOLATED = 0.02  # of the cells, without a neighbour
_PRUNED = 0.1  # of the edges
_TWINS = 0.2  # of the cells, at another's position
_FEWEST_CELLS = 30  # in a section; fewer hardly fill one neighbourhood


def write_report(
    run: Run,
    adata: AnnData,
    request: NicheRequest,
    *,
    cohort: CohortResults,
    subject: str,
    options: Mapping[str, Any],
    truth: str | None = None,
) -> None:
    """Write all results. `truth` is a column of known niches to show beside those found."""
    run.step("Describing the niches and drawing")
    counts = {
        row_noun(adata): adata.n_obs,
        column_noun(adata): adata.n_vars,
        "section": adata.obs["section"].nunique(),
    }
    if request.donor is not None:
        counts["donor"] = adata.obs[request.donor].nunique()
    counts["niche"] = adata.obs["niche"].nunique()
    pairs = zip(adata.obs["niche"].cat.categories, adata.obs[_NAMES].cat.categories, strict=True)
    names = {niche: f"{niche} ({name})" for niche, name in pairs}
    report = Report(
        run, "Cellular niches", subject, as_facts({noun: n for noun, n in counts.items() if n}), names
    )

    sections = _maps(report, adata, request.condition, truth)
    write_cohort(report, adata, request, cohort, sections)
    if cohort.types is not None:
        _composition(report, adata, cohort.types)
    if adata.n_vars:
        _markers(report, adata, request)
    _levels(report, adata)
    _shapes(report, adata)
    _graph(report, adata)
    write_exports(run, adata, request)
    records = ["hypergraph", "niche_features", "X_niche", "niche"]
    records += ["X_niche_phate"] * ("X_niche_phate" in adata.obsm) + cohort.keys
    report.write(adata, "niches.h5ad", options, records)


def _maps(report: Report, adata: AnnData, condition: str | None, truth: str | None) -> list[str]:
    """Add the maps and the table of niches, and return the sections that are shown."""
    noun = row_noun(adata)
    chapter = report.chapter(
        "Niches",
        f"{noun.title()}s whose surroundings are alike share a niche, and all sections share one set of niches. Each "
        "is named after the cell types or genes that set it apart.",
    )
    chapter.found(_first_line(adata, report.names))
    sections, caption = adata.obs.drop_duplicates("section"), "The niches on the tissue"
    if condition is not None:
        sections = sections.sort_values(condition, kind="stable")
        caption += f", with the sections in the order of {condition!r}"
    shown = list(sections["section"].iloc[:: -(-len(sections) // _MOST_MAPS)])
    caption += "." if len(shown) == len(sections) else f": {len(shown)} of all {len(sections):,}."
    if adata.obsm["spatial"].shape[1] == 3:
        caption += " The tissue is 3-D, and is seen from above."
    draw = partial(hgw.pl.niche_map, adata, color=_NAMES, sections=shown, condition_key=condition)
    chapter.figure("niche_map", draw, caption)
    if truth is not None:
        from sklearn.metrics import adjusted_rand_score

        report.facts["agreement with the truth (ARI)"] = (
            f"{adjusted_rand_score(adata.obs[truth], adata.obs['niche']):.2f}"
        )
        _match_colors(adata, truth)
        chapter.figure(
            "niche_truth",
            partial(draw, color=truth),
            "The simulation's true niches, which hgw did not see.",
        )
    summary = adata.obs.groupby("niche", observed=False).agg(
        name=("niche_name", "first"),
        n_cells=("section", "size"),
        n_sections=("section", "nunique"),
        n_patches=("niche_patch", "nunique"),
        mean_confidence=("niche_confidence", "mean"),
    )
    summary.insert(2, "share", summary["n_cells"] / adata.n_obs)
    headings = {
        "niche": "Niche",
        "n_cells": f"{noun.title()}s",
        "share": "Share (%)",
        "n_sections": "Sections that have it",
        "n_patches": "Separate patches",
        "mean_confidence": "Mean confidence (0 to 1)",
    }
    # Both columns have one set of colours, whichever a later plot uses.
    colors = adata.uns["niche_colors"] = [to_hex(color) for color in adata.uns[f"{_NAMES}_colors"]]
    chapter.table(
        "niche_summary.csv", summary.reset_index(), "The niches", headings, folded=False, colors=colors
    )
    return shown


def _first_line(adata: AnnData, names: Mapping[str, str]) -> str:
    if "reason" in adata.uns["niche"]:
        return in_flags(adata.uns["niche"]["reason"])
    shares = adata.obs["niche"].value_counts(normalize=True)
    largest = [f"{names[niche]} with {share:.0%}" for niche, share in shares.head(_LARGEST_NAMED).items()]
    how = (
        "as asked"
        if "n_clusters" in adata.uns["niche"]["params"]
        else "a number that hgw chose from the data"
    )
    return (
        f"The tissue falls into {count(len(shares), 'niche')}, {how}. The largest, by their share of the "
        f"{row_noun(adata)}s: {'; '.join(largest)}."
    )


def _match_colors(adata: AnnData, truth: str) -> None:
    """Give each true niche the colour of the one found that it overlaps most."""
    from scipy.optimize import linear_sum_assignment

    overlap = pd.crosstab(adata.obs[truth], adata.obs["niche"], dropna=False)
    if overlap.shape[0] <= overlap.shape[1]:
        found = linear_sum_assignment(overlap, maximize=True)[1]
        adata.uns[f"{truth}_colors"] = [adata.uns[f"{_NAMES}_colors"][niche] for niche in found]


def _composition(report: Report, adata: AnnData, types: str) -> None:
    chapter = report.chapter(
        "Composition", "The cell types in each niche, and how that compares with the whole tissue."
    )
    chapter.figure(
        "niche_composition",
        partial(hgw.pl.niche_composition, adata, niche_key=_NAMES, labels=types),
        "Each niche's cells, by type.",
    )
    chapter.figure(
        "niche_enrichment",
        partial(hgw.pl.niche_enrichment, adata, niche_key=_NAMES, labels=types),
        "Enrichment of each type in each niche.",
    )
    headings = {
        "niche": "Niche",
        "cell_type": "Cell type",
        "n_cells": "Cells",
        "share": "Share of the niche (%)",
        "share_overall": "Share of all cells (%)",
        "log2_enrichment": "log₂ enrichment",
        "n_sections_enriched": "Sections where enriched",
        "n_sections": "Sections compared",
    }
    chapter.table(
        "niche_composition.csv",
        hgw.get.niche_enrichment(adata, labels=types),
        "Cell types by niche",
        headings,
    )


def _markers(report: Report, adata: AnnData, request: NicheRequest) -> None:
    noun, what = row_noun(adata), column_noun(adata)
    chapter = report.chapter(
        "Markers",
        f"The {what}s that are highest in each niche against all others. There are no p-values: {noun}s are not "
        "replicates, and the niches were found in these same data.",
    )
    options: dict[str, Any] = {
        "gene_symbols": adata.uns[_NAMES]["params"].get("gene_symbols"),
        "normalize": request.normalize.argument,
        "n_jobs": request.jobs,
    }
    chapter.figure(
        "niche_markers",
        partial(hgw.pl.niche_markers, adata, niche_key=_NAMES, **options),
        f"Colour is the effect (Cohen's d), and area the share of {noun}s that express the {what}.",
    )
    headings = {
        "niche": "Niche",
        "gene": what.title(),
        "effect": "Higher by (standard deviations)",
        "share_expressing": "Expressed in the niche (%)",
        "share_expressing_elsewhere": "Expressed elsewhere (%)",
        "n_sections_higher": "Sections where higher",
        "n_sections": "Sections compared",
    }
    chapter.table(
        "niche_markers.csv", hgw.get.niche_markers(adata, n_genes=20, **options), "The top markers", headings
    )


def _levels(report: Report, adata: AnnData) -> None:
    chapter = report.chapter(
        "Coarser and finer levels",
        "Tissue has structure at several resolutions, and no one number of niches is the true one. These levels "
        "nest in each other, and the h5ad file has a column for each. To describe and test another number, "
        "give it as --n-niches.",
    )
    levels, columns = hgw.get.niche_levels(adata), []
    for level in levels.itertuples():
        if not level.is_default:
            hgw.tl.cut_niches(adata, n_clusters=level.n_clusters)
        columns.append("niche" if level.is_default else f"niche_{level.n_clusters}")
    if len(columns) > 1:
        sections = adata.obs.groupby("section", observed=True)["niche"].agg(["nunique", "size"])
        richest = sections.sort_values(["nunique", "size"]).index[-1]
        chapter.figure(
            "niche_levels",
            partial(hgw.pl.niche_map, adata, color=columns, sections=richest, image=False),
            "Each level from coarse to fine, on the section with most niches. This report uses the one called niche.",
        )
    headings = {
        "n_clusters": "Niches",
        "is_default": "Used in this report",
        "variance_explained": "Variation that they explain (%)",
        "smallest": "Smallest niche (%)",
        "largest": "Largest niche (%)",
    }
    chapter.table("niche_levels.csv", levels, "The ladder of resolutions", headings, folded=False)
    draw = partial(hgw.pl.niche_tree, adata, niche_key=_NAMES)
    chapter.figure(
        "niche_tree", draw, "Which niches would merge or split. A fork shows the number at which it splits."
    )
    if "stability" in adata.uns["niche"]:
        draw = partial(hgw.pl.niche_stability, adata)
        chapter.figure(
            "niche_stability",
            draw,
            "Why this number of niches was chosen: it is among those that score best.",
        )
    if "X_niche_phate" in adata.obsm:
        chapter.figure(
            "niche_phate",
            partial(hgw.pl.niche_phate, adata, color=_NAMES),
            "Alike neighbourhoods lie close together (PHATE). Islands are distinct niches, and ribbons are gradients.",
        )


def _shapes(report: Report, adata: AnnData) -> None:
    chapter = report.chapter(
        "Borders and patches", "Which niches touch, and whether each is one sheet or many foci."
    )
    chapter.figure(
        "niche_borders",
        partial(hgw.pl.niche_borders, adata, niche_key=_NAMES),
        "Each row divides a niche's border among the others.",
    )
    chapter.figure(
        "niche_patches",
        partial(hgw.pl.niche_patches, adata, niche_key=_NAMES),
        "The sizes of each niche's connected patches.",
    )
    headings = {
        "niche": "Niche",
        "neighbor": "Touches",
        "share": "Share of its border (%)",
        "expected_share": "Expected by chance (%)",
        "n_sections_touching": "Sections where they touch",
        "n_sections": "Sections that have both",
    }
    chapter.table("niche_borders.csv", hgw.get.niche_borders(adata), "Borders", headings)
    headings = {
        "patch": "Patch",
        "niche": "Niche",
        "section": "Section",
        "n_cells": f"{row_noun(adata).title()}s",
        "share": "Share of the niche (%)",
    } | {axis: f"Centre, {axis}" for axis in "xyz"}
    chapter.table("niche_patches.csv", hgw.get.niche_patches(adata), "Patches", headings)


def _graph(report: Report, adata: AnnData) -> None:
    checks = adata.uns["hypergraph"]["sections"]
    cells, noun = checks["n_cells"], row_noun(adata)
    for failing, problem in [
        (cells < _FEWEST_CELLS, f"fewer than {_FEWEST_CELLS} cells"),
        (checks["n_isolated"] > _ISOLATED * cells, f"over {_ISOLATED:.0%} of cells without a neighbour"),
        (
            checks["n_pruned"] > _PRUNED * (checks["n_edges"] + checks["n_pruned"]),
            f"over {_PRUNED:.0%} of edges pruned",
        ),
        (
            checks["n_twins"] > _TWINS * cells,
            f"over {_TWINS:.0%} of cells at another's position; see --section",
        ),
    ]:
        if failing.any():
            first = checks["section"][failing].iloc[0]
            report.run.warn(f"In {count(int(failing.sum()), 'section')}, such as {first!r}: {problem}.")
    chapter = report.chapter(
        "Graph checks",
        f"Everything above rests on which {noun}s count as neighbours. Links that leap a gap in the tissue are cut.",
    )
    chapter.figure(
        "niche_graph",
        partial(hgw.pl.hyperedges, adata),
        "The links in the first section, those that were cut (pruned), and a few neighbourhoods (hyperedges).",
    )
    headings = {
        "section": "Section",
        "n_cells": f"{noun.title()}s",
        "n_edges": "Links",
        "n_pruned": "Links cut",
        "n_twins": "At another's position",
        "n_isolated": "Without a neighbour",
        "median_edge": f"Typical link ({adata.uns.get('spatial_unit', 'units')})",
    }
    chapter.table("niche_sections.csv", checks, "Each section's graph", headings, folded=False)
