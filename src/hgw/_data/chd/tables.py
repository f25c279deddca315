"""Discoveries as tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hgw._discovery.arrays import Floats, Unit
from hgw._discovery.discover import Discovery
from hgw._discovery.models import write_equation
from hgw._discovery.plan import Finding
from hgw._discovery.pruning import MEASURES, increments

_MEASURES = dict.fromkeys(MEASURES, float)
_COLUMNS: dict[str, dict[str, type]] = {
    "edges": {
        "source": object,
        "target": object,
        "kernel": object,
        "activation": float,
        "effect": float,
        "pvalue": float,
        "hyperedge": int,
        "stability": float,
        "stage": int,
        "cluster": object,
    },
    "targets": {
        "target": object,
        "kernel": object,
        "n_ancestors": int,
        "n_candidates": int,
        "noise": float,
        "pvalue": float,
        "equation": object,
    },
    "paths": {
        "target": object,
        "kernel": object,
        "n_candidates": int,
        **_MEASURES,
        "increment": float,
        "removed": object,
        "chosen": bool,
        "n_cells": int,
    },
    "activations": {"target": object, "step": int, "candidate": object, "activation": float},
    "levels": {"target": object, "kernel": object, **_MEASURES, "pvalue": float},
    "constant_genes": {"gene": object},
    "duplicate_genes": {"gene": object, "same_as": object},
}


def adjusted(pvalues: Any) -> Floats:
    """Return Benjamini and Hochberg's q-values; missing p-values stay missing."""
    # Importing scipy.stats for this would take several times as long as a small fit.
    qvalues = np.array(pvalues, dtype=np.float64)
    descending = np.argsort(-qvalues)[: np.isfinite(qvalues).sum()]
    ranks = np.arange(len(descending), 0, -1)
    qvalues[descending] = np.minimum.accumulate(qvalues[descending] * len(descending) / ranks)
    return qvalues


def tabulate(
    discoveries: Mapping[str, Discovery],
    names: list[str],
    clusters: Mapping[str, Unit],
    *,
    grouped: bool,
    resampled: bool,
    eigen_size: int,
) -> dict[str, pd.DataFrame]:
    """Return the tables of `uns["chd"]`, without the columns that do not apply."""
    cluster_of = {gene: name for name, genes in clusters.items() for gene in genes}
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in _COLUMNS}
    labels = [cluster_of.get(gene, name) for gene, name in enumerate(names)]
    hyperedge = 0
    for group, discovery in discoveries.items():
        for finding in discovery.findings:
            target = names[finding.target]
            for link in finding.links:
                stability = discovery.stability.get((link.source, finding.target), 0.0)
                cluster = cluster_of.get(link.source) if link.stage == 2 else None
                evidence = link.kernel, link.activation, link.effect, link.pvalue
                rows["edges"].append(
                    (group, names[link.source], target, *evidence, hyperedge, stability, link.stage, cluster)
                )
            hyperedge += bool(finding.links)
            if discovery.usable[finding.target]:
                rows["targets"].append((group, target, *_summary(finding, discovery, names)))
            n_dense = min(eigen_size, discovery.n_sampled)
            for table, row in _steps(finding, labels, discovery, n_dense):
                rows[table].append((group, target, *row))
        for gene, first in enumerate(discovery.first_copies):
            if not discovery.usable[gene]:
                rows["constant_genes"].append((group, names[gene]))
            elif first != gene:
                rows["duplicate_genes"].append((group, names[gene], names[first]))

    unused = {
        "group": not grouped,
        "stability": not resampled,
        "stage": not clusters,
        "cluster": not clusters,
    }
    tables = {}
    for table, own in _COLUMNS.items():
        columns = {"group": object, **own}
        values = list(zip(*rows[table], strict=True)) or [()] * len(columns)
        tables[table] = pd.DataFrame(
            {
                column: np.array(entries, dtype=dtype)
                for (column, dtype), entries in zip(columns.items(), values, strict=True)
                if not unused.get(column)
            }
        )
    targets = tables["targets"]
    targets.insert(targets.columns.get_loc("pvalue") + 1, "qvalue", adjusted(targets["pvalue"]))
    return tables


def _summary(finding: Finding, discovery: Discovery, names: list[str]) -> tuple[Any, ...]:
    model, equation = discovery.predictor.models.get(finding.target), None
    if model is not None and model.equation is not None:
        equation = write_equation(finding.target, *model.equation, names)
    noise = np.nan if finding.chosen_step is None else finding.path[finding.chosen_step].noise
    kernel = None if finding.level is None else finding.level.name
    return kernel, len(finding.links), finding.n_candidates, noise, finding.pvalue, equation


def _steps(
    finding: Finding, labels: list[str], discovery: Discovery, n_dense: int
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for kernel, step in finding.compared.items():
        yield "levels", (kernel, step.gamma, step.noise, step.z_low, step.z_high, step.pvalue)
    if finding.path_level is None:
        return
    path, n_cells = finding.path, n_dense if finding.path_level.flexible else discovery.n_cells
    for number, (step, increment) in enumerate(zip(path, increments(path), strict=True)):
        (removed,) = set(step.units).difference(path[number + 1].units if number + 1 < len(path) else ())
        measures = step.gamma, step.noise, step.z_low, step.z_high, increment
        chosen = number == finding.chosen_step
        yield (
            "paths",
            (finding.path_level.name, len(step.units), *measures, labels[removed[0]], chosen, n_cells),
        )
        for unit, activation in zip(step.units, step.activations, strict=True):
            yield "activations", (number, labels[unit[0]], activation)


def tabulate_contrasts(contrasts: Floats, groups: list[str], names: list[str]) -> pd.DataFrame:
    """Return the strength in each group of each edge that any group has."""
    group, source, target = contrasts[:, :3].astype(np.intp).T
    genes = np.array(names, dtype=object)
    return pd.DataFrame(
        {
            "group": np.array(groups, dtype=object)[group],
            "source": genes[source],
            "target": genes[target],
            "strength": contrasts[:, 3],
            "error": contrasts[:, 4],
        }
    )
