"""`hgw niches` and `hgw demo`: the tables, the figures and the page."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex

import hgw
from hgw._cli.cohort import CohortResults
from hgw._cli.cohort_report import write_cohort
from hgw._cli.console import Run, in_flags
from hgw._cli.inputs import count
from hgw._cli.report import Report, as_facts
from hgw._cli.requests import NicheRequest
from hgw._cli.tables import write_csv

_MOST_MAPS = 150
_ISOLATED, _PRUNED, _TWINS, _FEWEST_CELLS = 0.02, 0.1, 0.2, 30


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
    has_genes = "mean" in list(adata.uns["niche_features"]["columns"]["kind"])
    counts = {"cell": adata.n_obs, "gene": adata.n_vars, "section": adata.obs["section"].nunique()}
    if request.donor is not None:
        counts["donor"] = adata.obs[request.donor].nunique()
    counts["niche"] = adata.obs["niche"].nunique()
    report = Report(run, "Cellular niches", subject, as_facts(counts))

    sections = _maps(report, adata, request.condition, truth)
    write_cohort(report, adata, request, cohort, sections)
    if cohort.types is not None:
        _composition(report, adata, cohort.types)
    if has_genes:
        _markers(report, adata, request)
    _relations(report, adata, request)
    _shapes(report, adata)
    _graph(report, adata)
    write_csv(_cells(adata, request), run.folder / "niche_cells.csv")
    if request.polygons:
        run.step("Outlining the niches")
        polygons = hgw.get.niche_polygons(adata, n_jobs=request.jobs)
        (run.folder / "niche_polygons.geojson").write_text(polygons.to_json(), encoding="utf-8")
    records = ["hypergraph", "niche_features", "X_niche", "niche"]
    records += ["X_niche_phate"] * ("X_niche_phate" in adata.obsm) + cohort.keys
    report.write(adata, "niches.h5ad", options, records)


def _cells(adata: AnnData, request: NicheRequest) -> pd.DataFrame:
    results = ["niche", "niche_name", "niche_confidence", "niche_patch"]
    results += [name for name in ("niche_distance", "stage_scores_marks") if name in adata.obs]
    given = [
        name for name in ("input", request.donor, request.condition, *request.labels) if name in adata.obs
    ]
    table = pd.DataFrame({"cell": adata.obs_names, "section": adata.obs["section"].array})
    for axis, values in zip("xyz", np.asarray(adata.obsm["spatial"]).T, strict=False):
        table[axis] = values
    for name in [*results, *given]:
        if name not in table:
            table[name] = adata.obs[name].array
    return table


def _maps(report: Report, adata: AnnData, condition: str | None, truth: str | None) -> list[str]:
    """Add the maps and the table of niches, and return the sections that are shown."""
    chapter = report.chapter(
        "Niches",
        "Cells whose surroundings are alike share a niche, and all sections share one set of niches. Each is "
        "named after the cell types or genes that set it apart.",
    )
    if "reason" in adata.uns["niche"]:
        chapter.text += f" {in_flags(adata.uns['niche']['reason'])}"
    sections, caption = adata.obs.drop_duplicates("section"), "The niches on the tissue"
    if condition is not None:
        sections = sections.sort_values(condition, kind="stable")
        caption += f", with the sections in the order of {condition!r}"
    shown = list(sections["section"].iloc[:: -(-len(sections) // _MOST_MAPS)])
    caption += "." if len(shown) == len(sections) else f": {len(shown)} of all {len(sections):,}."
    if adata.obsm["spatial"].shape[1] == 3:
        caption += " The tissue is 3-D, and is seen from above."
    draw = partial(hgw.pl.niche_map, adata, sections=shown)
    chapter.figure("niche_map.png", draw, caption)
    if truth is not None:
        from sklearn.metrics import adjusted_rand_score

        report.facts["agreement with the truth (ARI)"] = (
            f"{adjusted_rand_score(adata.obs[truth], adata.obs['niche']):.2f}"
        )
        _match_colors(adata, truth)
        chapter.figure(
            "niche_truth.png",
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
    colors = [to_hex(color) for color in adata.uns["niche_colors"]]
    chapter.table("niche_summary.csv", summary.reset_index(), "The niches", folded=False, colors=colors)
    return shown


def _match_colors(adata: AnnData, truth: str) -> None:
    """Give each true niche the colour of the one found that it overlaps most."""
    from scipy.optimize import linear_sum_assignment

    overlap = pd.crosstab(adata.obs[truth], adata.obs["niche"], dropna=False)
    if overlap.shape[0] <= overlap.shape[1]:
        found = linear_sum_assignment(overlap, maximize=True)[1]
        adata.uns[f"{truth}_colors"] = [adata.uns["niche_colors"][niche] for niche in found]


def _composition(report: Report, adata: AnnData, types: str) -> None:
    chapter = report.chapter(
        "Composition", "The cell types in each niche, and how that compares with the whole tissue."
    )
    chapter.figure(
        "niche_composition.png",
        partial(hgw.pl.niche_composition, adata, labels=types),
        "Each niche's cells, by type.",
    )
    chapter.figure(
        "niche_enrichment.png",
        partial(hgw.pl.niche_enrichment, adata, labels=types),
        "Enrichment of each type in each niche.",
    )
    chapter.table(
        "niche_composition.csv", hgw.get.niche_enrichment(adata, labels=types), "Cell types by niche"
    )


def _markers(report: Report, adata: AnnData, request: NicheRequest) -> None:
    chapter = report.chapter(
        "Markers",
        "The genes that are highest in each niche against all others. There are no p-values: cells are not "
        "replicates, and the niches were found in these same data.",
    )
    draw = partial(hgw.pl.niche_markers, adata, n_jobs=request.jobs)
    chapter.figure(
        "niche_markers.png",
        draw,
        "Colour is the effect (Cohen's d), and area the share of cells that express the gene.",
    )
    chapter.table(
        "niche_markers.csv", hgw.get.niche_markers(adata, n_genes=20, n_jobs=request.jobs), "The top markers"
    )


def _relations(report: Report, adata: AnnData, request: NicheRequest) -> None:
    chapter = report.chapter(
        "PHATE and levels",
        "How the niches relate: whether they are distinct or parts of a gradient, and which would merge or "
        "split with another --n-niches.",
    )
    if "X_niche_phate" in adata.obsm:
        chapter.figure(
            "niche_phate.png", partial(hgw.pl.niche_phate, adata), "PHATE of the cells' neighbourhoods."
        )
    chapter.figure("niche_tree.png", partial(hgw.pl.niche_tree, adata), "The nested levels of niches.")
    if request.n_niches is None and "stability" in adata.uns["niche"]:
        chapter.figure(
            "niche_stability.png",
            partial(hgw.pl.niche_stability, adata),
            "Why this number of niches was chosen.",
        )


def _shapes(report: Report, adata: AnnData) -> None:
    chapter = report.chapter(
        "Borders and patches", "Which niches touch, and whether each is one sheet or many foci."
    )
    chapter.figure(
        "niche_borders.png",
        partial(hgw.pl.niche_borders, adata),
        "Each row divides a niche's border among the others.",
    )
    chapter.figure(
        "niche_patches.png",
        partial(hgw.pl.niche_patches, adata),
        "The sizes of each niche's connected patches.",
    )
    chapter.table("niche_borders.csv", hgw.get.niche_borders(adata), "Borders")
    chapter.table("niche_patches.csv", hgw.get.niche_patches(adata), "Patches")


def _graph(report: Report, adata: AnnData) -> None:
    checks = adata.uns["hypergraph"]["sections"]
    cells = checks["n_cells"]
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
        "Everything above rests on the graph of neighbouring cells. Edges that leap a gap are pruned. "
        "Twins are cells at one position; isolated cells have no neighbour. Lengths are in the units of the "
        "coordinates.",
    )
    chapter.figure(
        "niche_graph.png",
        partial(hgw.pl.hyperedges, adata),
        "The graph in the first section, its pruned edges and a few hyperedges.",
    )
    chapter.table("niche_sections.csv", checks, "Each section's graph", folded=False)
