"""One hypergraph from one set of cells: both stages, the ranking, the models and the resampling."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hgw._discovery.arrays import Floats, Indices, Mask, Unit
from hgw._discovery.cells import FEWEST_CELLS, Cells, TooFewCellsError, standardise
from hgw._discovery.models import Predictor, fit_models
from hgw._discovery.plan import Candidates, Finding, Link, Plan
from hgw._discovery.reader import Reader
from hgw._discovery.scores import pair_scores, with_edges
from hgw._discovery.search import find_ancestors
from hgw._execution.pool import ordered_results

_VALUES_FOR_THREADS = 50_000


@dataclass(frozen=True)
class Question:
    """Which edges to look for."""

    targets: list[int]
    allowed: Mask
    """Sources x targets."""
    clusters: list[Unit]
    first_stage: dict[int, list[Link]] | None = None
    """Each target's ancestors from an earlier fit, in place of a new first stage."""


@dataclass(frozen=True)
class Discovery:
    """One hypergraph."""

    n_cells: int
    n_sampled: int
    usable: Mask
    first_copies: Indices
    findings: list[Finding]
    scores: Floats
    predictor: Predictor
    stability: dict[tuple[int, int], float]


def discover(reader: Reader, plan: Plan, question: Question, n_resamples: int) -> Discovery:
    """Find each target's ancestors, and how often random halves of the cells find the same."""
    cells = standardise(reader, plan)
    allowed = question.allowed & np.outer(cells.usable, cells.usable)
    is_small = cells.n_cells * len(allowed) < _VALUES_FOR_THREADS
    is_polynomial = not any(level.flexible for level in plan.levels)
    own = replace(plan, n_jobs=1) if is_small and is_polynomial else plan  # threads would wait for the GIL
    findings = _both_stages(cells, own, question, with_paths=True)
    models = fit_models(cells, own, findings)
    scores = pair_scores(cells, allowed, question.targets, own.n_jobs)
    flexible = any(model.level.flexible for model in models.values())
    support = cells.sample[: plan.dense_size if flexible else 0].copy()
    seen: Counter[tuple[int, int]] = Counter()
    if n_resamples:
        task = partial(_resampled_edges, reader, plan, question)
        for edges in ordered_results(task, range(n_resamples), n_jobs=plan.n_jobs, progress="Resampling"):
            seen.update(edges)
    return Discovery(
        cells.n_cells,
        len(cells.sample),
        cells.usable,
        cells.first_copies(),
        findings,
        with_edges(scores, findings),
        Predictor(cells.adjustment, models, support),
        {edge: count / n_resamples for edge, count in seen.items()},
    )


def discover_groups(
    readers: dict[str, Reader], plan: Plan, questions: dict[str, Question], n_resamples: int
) -> dict[str, Discovery]:
    """Discover each group in turn, passing over those with too few cells unless there is only one."""
    found = {}
    for group, reader in readers.items():  # only one group's sample is in memory; its targets use the cores
        n_targets = len(questions[group].targets)
        own = replace(plan, alpha=plan.alpha / n_targets / len(readers))
        try:
            found[group] = discover(reader, own, questions[group], n_resamples)
        except TooFewCellsError:
            if len(readers) == 1:
                raise
    if not found:
        raise ValueError(f"`groupby`: no group has {FEWEST_CELLS} cells more than the covariates use up.")
    return found


def _resampled_edges(reader: Reader, plan: Plan, question: Question, number: int) -> list[tuple[int, int]]:
    # Halves, not the bootstrap: a cell that is drawn twice predicts itself.
    half = reader.drawn(reader.n_cells // 2, np.random.default_rng([plan.seed, 3, number]))
    try:
        cells = standardise(half, plan)
    except TooFewCellsError:
        return []
    findings = _both_stages(cells, plan, question, with_paths=False)
    return [(gene, finding.target) for finding in findings for gene in finding.sources]


def _both_stages(cells: Cells, plan: Plan, question: Question, *, with_paths: bool) -> list[Finding]:
    findings = find_ancestors(cells, plan, _candidates(cells, plan, question), with_paths=with_paths)
    if not question.clusters:
        return findings
    cluster_of = {gene: cluster for cluster in question.clusters for gene in cluster}
    first = question.first_stage
    if first is None:
        members = [target for target in question.targets if target in cluster_of]
        singly = _candidates(cells, plan, replace(question, targets=members, clusters=[]))
        first = {
            finding.target: finding.links
            for finding in find_ancestors(cells, plan, singly, with_paths=with_paths)
        }
    names = [level.name for level in plan.levels]
    merged = []
    for finding in findings:
        target = finding.target
        mates = [gene for gene in cluster_of.get(target, ()) if cells.usable[[gene, target]].all()]
        links = [link for link in first.get(target, []) if link.source in mates]
        links = [replace(link, stage=1) for link in links if question.allowed[link.source, target]]
        links += [replace(link, stage=2) for link in finding.links]
        # An earlier fit may have used a level that this kernel lacks, for which the last one stands in.
        places = [names.index(link.kernel) if link.kernel in names else len(names) - 1 for link in links]
        pvalue = np.fmin.reduce([finding.pvalue, *(link.pvalue * len(names) for link in links)])
        level = plan.levels[max(places)] if places else None
        merged.append(replace(finding, links=links, level=level, pvalue=float(pvalue)))
    return merged


def _candidates(cells: Cells, plan: Plan, question: Question) -> Candidates:
    cluster_of = {gene: number for number, cluster in enumerate(question.clusters) for gene in cluster}
    # In the tests the first of identical genes stands for all, or each would make the others needless.
    copies = cells.first_copies() if plan.ancestor_chooser.makes_tests else np.arange(len(cells.usable))
    candidates: Candidates = {}
    for target in question.targets:
        members: dict[int, list[int]] = {}
        singles: dict[int, Unit] = {}
        for gene in np.flatnonzero(
            question.allowed[:, target] & cells.usable & cells.usable[target]
        ).tolist():
            if gene not in cluster_of:
                singles.setdefault(copies[gene], (gene,))
            elif cluster_of[gene] != cluster_of.get(target):
                members.setdefault(cluster_of[gene], []).append(gene)
        candidates[target] = sorted([*singles.values(), *map(tuple, members.values())])
    return candidates
