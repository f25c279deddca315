"""`hgw chd`: the analysis and its report."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.console import Run
from hgw._cli.inputs import count, read_source, spelled, spelled_genes
from hgw._cli.report import Report, as_facts
from hgw._cli.requests import ChdRequest, Kernel, Source, Sources

# The most groups, and the most pruning paths, that a report draws.
_MOST_GROUPS = 12
_MOST_PATHS = 4
_MOST_NAMED = 5  # pairs of genes in the first line

_PAIR_HEADINGS = {"group": "Group", "source": "Gene", "target": "Helps to predict"}
_EDGE_HEADINGS = _PAIR_HEADINGS | {
    "sign": "Sign (0: both ways)",
    "effect": "Variation explained (%)",
    "pvalue": "P-value",
    "within_types": "Remains within cell types (%)",
    "n_recurring": "Replicates that show it",
    "n_replicates": "Replicates",
    "mutual": "Found both ways round",
    "acts_with": "Acts with",
    "spillover": "Could be spill-over",
    "stability": "Resamples that show it (%)",
    "kernel": "Shape",
}
_DIFFERENCE_HEADINGS = _PAIR_HEADINGS | {
    "present": "Found in the group",
    "strength": "Strength there",
    "difference": "Largest difference",
    "pvalue": "P-value",
    "padj": "False discovery rate",
}
_TARGET_HEADINGS = {
    "group": "Group",
    "target": "Gene",
    "n_ancestors": "Genes that predict it",
    "noise": "Left unexplained (%)",
    "qvalue": "False discovery rate",
    "kernel": "Shape",
    "equation": "Equation",
}


def run_chd(run: Run, source: Source, request: ChdRequest) -> None:
    """Analyse the user's inputs."""
    pairs = None if request.pairs is None else _read_pairs(request.pairs)
    named = {"--groupby": request.groupby, "--labels": request.labels, "--donor": request.donor}
    columns = {flag: [name] for flag, name in named.items()}
    # Variables that are called x and y, or area, are still variables if the user lists them.
    adata = read_source(run, source, {**columns, "--covariates": request.covariates}, request.genes)
    groupby, labels, donor = (name and spelled(flag, name, adata.obs.columns) for flag, name in named.items())
    has_sections = "section" in adata.obs and ("spatial" in adata.obsm or bool(source.section))
    linear, quadratic = 2 * hgw.kernels.Linear(), hgw.kernels.Quadratic()
    kernels = {Kernel.linear: linear, Kernel.quadratic: linear + quadratic, Kernel.gaussian: None}
    run.step("Finding each gene's ancestors")
    hgw.tl.chd(
        adata,
        genes=spelled_genes(request.genes, adata),
        targets=spelled_genes(request.targets, adata),
        sources="neighbors" if request.sources is Sources.neighbors else "cell",
        possible_edges=pairs,
        min_effect=request.min_effect,
        remove_depth=False if request.keep_depth else None,
        remove_surroundings=not request.plain,
        labels=labels,
        library_key="section" if has_sections else None,
        donor_key=donor,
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


def _read_pairs(path: Path) -> pd.DataFrame:
    """Read a table with a header. Genes that are called NA or 1 stay text."""
    separator = "\t" if {".tsv", ".txt"} & set(path.suffixes) else ","
    return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False)


def _method(params: Mapping[str, Any]) -> str:
    """Say what an edge of this run means, and how to read its columns."""
    types = (
        f"the cell types of {params['labels']!r}" if "labels" in params else "coarse states that hgw found"
    )
    if params["sources"] == "neighbors":
        sentences = [
            "An edge says that the source, in the six nearest cells, helps to predict the target, given the cell's "
            f"own genes, the wider background, and which of {types} are around it.",
            "Edges marked as spillover could come from transcripts that were assigned to the wrong cell.",
            "A mutual edge was found both ways round, and the data cannot say which side sends.",
        ]
    else:
        sentences = [
            "An edge says that two genes go together, given the target's other ancestors.",
            "It says nothing of cause, nor of which gene drives which.",
            f"The table gives the share of each edge that remains within {types}.",
        ]
        if params["remove_surroundings"]:
            sentences.append(
                "Each cell was compared with its own surroundings, so regions and donors make no edges."
            )
    if params["remove_depth"] or params["depth_covariate"]:
        sentences.append("Sequencing depth was removed first.")
    if "replicates" in params:
        sentences.append(f"It also counts the {params['replicates']} in which an edge shows by itself.")
    return " ".join(sentences)


def _hypergraph(report: Report, adata: AnnData, edges: pd.DataFrame, groups: list[str | None]) -> None:
    shown = f" The first {_MOST_GROUPS} groups are drawn." if len(groups) > _MOST_GROUPS else ""
    chapter = report.chapter("Hypergraph", _method(adata.uns["chd"]["params"]) + shown)
    pairs = dict.fromkeys(
        " and ".join(sorted(pair)) for pair in zip(edges["source"], edges["target"], strict=True)
    )
    listed = f" The first: {'; '.join(list(pairs)[:_MOST_NAMED])}." if pairs else ""
    chapter.found(f"Edges join {count(len(pairs), 'pair')} of genes.{listed}")
    for number, group in enumerate(groups[:_MOST_GROUPS], 1):
        chapter.figure(
            "chd_graph" if group is None else f"chd_graph_{number}",
            partial(hgw.pl.chd_graph, adata, group=group),
            "Lines from a target's ancestors meet in a dot beside it."
            if group is None
            else f"The group {group!r}.",
        )
    first = "those within cell types" if "within_types" in edges else "those that are no spill-over"
    chapter.table(
        "chd_edges.csv", edges, f"Edges: {first} first, and then the strongest", _EDGE_HEADINGS, folded=False
    )


def _differences(report: Report, adata: AnnData) -> None:
    tested = "There are no p-values, since cells are no replicates: give --donor."
    if (replicates := adata.uns["chd"]["params"].get("replicates")) is not None:
        tested = f"The tests count {replicates}, not cells."
    if replicates == "blocks":
        tested += " Blocks of tissue speak for this tissue alone: give --donor to speak for a population."
    chapter = report.chapter(
        "Differences between groups",
        "Edges that only some groups have, or whose strength differs. A small group can lack an edge for "
        f"want of cells alone, which the false discovery rate tells apart. {tested}",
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
            "chd_differences",
            partial(hgw.pl.chd_differences, adata),
            "The edges that differ most clearly.",
        )
    columns = ["source", "target", "group", "present", "strength", "difference", "pvalue", "padj"]
    chapter.table(
        "chd_differences.csv",
        pd.DataFrame(rows, columns=columns),
        "A row for each edge and group",
        _DIFFERENCE_HEADINGS,
    )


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
            f"chd_pruning_{number}",
            partial(hgw.pl.chd_pruning, adata, row["target"], group=group),
            f"Pruning the candidates of {row['target']}{'' if group is None else f' in {group}'}.",
        )
    chapter.table(
        "chd_targets.csv", targets.drop(columns="ancestors"), "Each target", _TARGET_HEADINGS, folded=False
    )
