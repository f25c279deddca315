"""`hgw chd`: the analysis and its report."""

from dataclasses import asdict
from functools import partial

import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.console import Run
from hgw._cli.inputs import read_source, spelled, spelled_genes
from hgw._cli.report import Report, as_facts
from hgw._cli.requests import ChdRequest, Kernel, Source

_MOST_GROUPS, _MOST_PATHS = 12, 4


def run_chd(run: Run, source: Source, request: ChdRequest) -> None:
    """Analyse the user's inputs."""
    # Variables that are called x and y, or area, are still variables if the user lists them.
    adata = read_source(
        run, source, {"--groupby": [request.groupby], "--covariates": request.covariates}, request.genes
    )
    groupby = request.groupby and spelled("--groupby", request.groupby, adata.obs.columns)
    linear, quadratic = 2 * hgw.kernels.Linear(), hgw.kernels.Quadratic()
    kernels = {Kernel.linear: linear, Kernel.quadratic: linear + quadratic, Kernel.gaussian: None}
    run.step("Finding each gene's ancestors")
    hgw.tl.chd(
        adata,
        genes=spelled_genes(request.genes, adata),
        targets=spelled_genes(request.targets, adata),
        kernel=kernels[request.kernel],
        alpha=request.alpha,
        covariates=[spelled("--covariates", name, adata.obs.columns) for name in request.covariates],
        groupby=groupby,
        n_resamples=request.resamples,
        layer=request.layer,
        rng=request.seed,
        n_jobs=request.jobs,
    )
    run.step("Drawing")
    edges, targets = hgw.get.chd_edges(adata), hgw.get.chd_targets(adata)
    groups = list(targets["group"].unique()) if groupby else [None]
    counts = {
        "cell": adata.n_obs,
        "target": targets["target"].nunique(),
        **({"group": len(groups)} if groupby else {}),
        "hyperedge": int((targets["n_ancestors"] > 0).sum()),
        "edge": len(edges),
    }
    report = Report(run, "Gene hypergraph", source.title, as_facts(counts))
    _hypergraph(report, adata, edges, groups)
    if len(groups) > 1:
        _differences(report, adata)
    _targets(report, adata, targets)
    report.write(adata, "chd.h5ad", asdict(source) | asdict(request), ["chd"])


def _hypergraph(report: Report, adata: AnnData, edges: pd.DataFrame, groups: list[str | None]) -> None:
    depth = " Sequencing depth was removed first." if adata.uns["chd"]["params"]["remove_depth"] else ""
    shown = f" The first {_MOST_GROUPS} groups are drawn." if len(groups) > _MOST_GROUPS else ""
    chapter = report.chapter(
        "Hypergraph",
        "A target and its ancestors form a hyperedge. An edge says that the source helps to predict the "
        f"target, given the other ancestors; it says nothing of cause.{depth}{shown}",
    )
    for number, group in enumerate(groups[:_MOST_GROUPS], 1):
        chapter.figure(
            "chd_graph.png" if group is None else f"chd_graph_{number}.png",
            partial(hgw.pl.chd_graph, adata, group=group),
            "Lines from a target's ancestors meet in a dot, from which an arrow points at it."
            if group is None
            else f"The group {group!r}.",
        )
    strength = "effect" if "effect" in edges else "activation"
    chapter.table(
        "chd_edges.csv",
        edges.sort_values(strength, ascending=False, kind="stable"),
        "Edges, the strongest first",
        folded=False,
    )


def _differences(report: Report, adata: AnnData) -> None:
    chapter = report.chapter(
        "Differences between groups",
        "Edges that only some groups have, or whose strength differs. A small group can lack an edge for "
        "want of cells alone, which padj tells apart. These tests count cells, not donors.",
    )
    rows = [
        (
            edge.source,
            edge.target,
            group,
            group in edge.present,
            strength,
            edge.difference,
            edge.pvalue,
            edge.padj,
        )
        for edge in hgw.get.chd_differences(adata).itertuples()
        for group, strength in edge.strengths.items()
    ]
    if rows:
        chapter.figure(
            "chd_differences.png",
            partial(hgw.pl.chd_differences, adata),
            "The edges that differ most clearly.",
        )
    columns = ["source", "target", "group", "present", "strength", "difference", "pvalue", "padj"]
    chapter.table("chd_differences.csv", pd.DataFrame(rows, columns=columns), "A row for each edge and group")


def _targets(report: Report, adata: AnnData, targets: pd.DataFrame) -> None:
    chapter = report.chapter(
        "Targets",
        "The noise ratio is the share of a target that its ancestors leave unexplained. Candidates are "
        "pruned one by one, and the ratio jumps when a true ancestor goes. The best explained targets are "
        "drawn.",
    )
    best = targets[targets["n_ancestors"] > 0].nsmallest(_MOST_PATHS, "noise")
    for number, row in enumerate(best.to_dict("records"), 1):
        group = row.get("group")
        chapter.figure(
            f"chd_pruning_{number}.png",
            partial(hgw.pl.chd_pruning, adata, row["target"], group=group),
            f"Pruning the candidates of {row['target']}{'' if group is None else f' in {group}'}.",
        )
    chapter.table("chd_targets.csv", targets.drop(columns="ancestors"), "Each target", folded=False)
