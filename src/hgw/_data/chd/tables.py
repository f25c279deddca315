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

_COLUMNS = {
    "edges": "source target kernel activation effect pvalue hyperedge stability stage cluster",
    "targets": "target kernel n_ancestors n_candidates noise pvalue equation",
    "paths": "target kernel n_candidates gamma noise z_low z_high increment removed chosen n_cells",
    "activations": "target step candidate activation",
    "levels": "target kernel gamma noise z_low z_high pvalue",
    "constant_genes": "gene",
    "duplicate_genes": "gene same_as",
}
_FLOATS = (*MEASURES, "activation", "effect", "pvalue", "stability", "increment")
_INTEGERS = ("hyperedge", "stage", "n_ancestors", "n_candidates", "n_cells", "step")
_TYPES = dict.fromkeys(_FLOATS, float) | dict.fromkeys(_INTEGERS, int) | {"chosen": bool}


def adjusted(pvalues: Any) -> Floats:
    """Return Benjamini and Hochberg's q-values; missing p-values stay missing."""
    from scipy.stats import false_discovery_control

    qvalues = np.array(pvalues, dtype=np.float64)
    known = np.isfinite(qvalues)
    qvalues[known] = false_discovery_control(qvalues[known].clip(0, 1))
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

    applies = {"group": grouped, "stability": resampled, "stage": bool(clusters), "cluster": bool(clusters)}
    tables = {}
    for table, own in _COLUMNS.items():
        frame = pd.DataFrame(rows[table], columns=["group", *own.split()], dtype=object)
        frame = frame[[column for column in frame if applies.get(column, True)]]
        tables[table] = frame.astype({column: _TYPES.get(column, object) for column in frame})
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
    if (level := finding.path_level) is None:
        return
    path, n_cells = finding.path, n_dense if level.flexible else discovery.n_cells
    for number, (step, increment) in enumerate(zip(path, increments(path), strict=True)):
        (removed,) = set(step.units).difference(path[number + 1].units if number + 1 < len(path) else ())
        measures = step.gamma, step.noise, step.z_low, step.z_high, increment
        chosen = number == finding.chosen_step
        yield "paths", (level.name, len(step.units), *measures, labels[removed[0]], chosen, n_cells)
        for unit, activation in zip(step.units, step.activations, strict=True):
            yield "activations", (number, labels[unit[0]], activation)
