"""Computational Hypergraph Discovery."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hgw._data import kinds
from hgw._data.chd import inputs
from hgw._data.chd.inputs import are_logged_counts, with_depth
from hgw._data.chd.models import describe_kernel
from hgw._data.chd.result import KEY, read_model, write_result
from hgw._data.chd.tables import tabulate
from hgw._data.inputs.arguments import (
    Seed,
    as_list,
    check_integer,
    listing,
    resolve_seed,
)
from hgw._data.inputs.containers import Data, editing
from hgw._discovery.cells import FEWEST_CELLS
from hgw._discovery.choosers import Rule
from hgw._discovery.contrasts import compare
from hgw._discovery.discover import Question, discover_groups
from hgw._discovery.kernels import Gaussian, Kernel, Linear, Quadratic, levels_of
from hgw._discovery.plan import Plan

_log = logging.getLogger("hgw")
_MOST_GAUSSIAN_CELLS = 10_000


def chd(
    data: Data,
    *,
    genes: Iterable[str] | Iterable[bool] | None = None,
    targets: str | Iterable[str] | None = None,
    kernel: Kernel | None = None,
    clusters: Sequence[Sequence[str]] | Mapping[str, Sequence[str]] | None = None,
    first_stage: str | None = None,
    possible_edges: Any = None,
    kernel_chooser: Rule = "calibrated",
    ancestor_chooser: Rule = "calibrated",
    alpha: float = 0.05,
    min_effect: float = 0.01,
    noise_threshold: float | None = None,
    gamma: float | None = None,
    covariates: str | Sequence[str] | None = None,
    remove_depth: bool | None = None,
    groupby: str | None = None,
    n_resamples: int = 0,
    max_candidates: int = 30,
    sample_cells: int = 10_000,
    gaussian_cells: int | None = None,
    layer: str | None = None,
    table_key: str | None = None,
    key_added: str = KEY,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Find for each gene the few genes of which it is a function (Bourdais et al., PNAS 2024).

    A target and its ancestors form a hyperedge. An edge says that the source helps to predict the target,
    given the other ancestors; it says nothing of cause.

    Parameters
    ----------
    data
        An AnnData or a SpatialData.
    genes
        Names, or a mask of `var`. By default all, or the 500 most variable of more than 1,000.
    targets
        The genes whose ancestors are wanted. By default all.
    kernel
        From `hgw.kernels`. By default `2 * Linear() + Quadratic() + Gaussian()`.
    clusters
        Lists of genes that are pruned as units, in a list or by name. Edges within a cluster come from a
        first stage without clusters, and edges between clusters from a second.
    first_stage
        The key of a stored result to take as the first stage, which is otherwise fitted here.
    possible_edges
        The only edges to consider: (source, target) pairs, a table of them, or a networkx graph.
    kernel_chooser
        `"calibrated"`, the published `"min_noise"` or `"threshold"`, or a function. That is given a
        row for each level (`kernel`, `gamma`, `noise`, `z_low`, `z_high`) and returns a `kernel` or `None`.
    ancestor_chooser
        `"calibrated"`, the published `"max_increment"` or `"threshold"`, or a function. That is given the
        path (`n_candidates`, `gamma`, `noise`, `z_low`, `z_high`, `increment`) and returns a row or `None`.
    alpha
        For `"calibrated"`: the chance of any edge at all between independent genes.
    min_effect
        For `"calibrated"`: the least that an ancestor must explain of what the others leave (partial R^2).
    noise_threshold
        For `"threshold"`: the noise ratio to stay below, by default 0.5.
    gamma
        The noise variance of the regressions. By default the minimiser of the noise ratio at each step.
    covariates
        Columns of `obs` to regress out of every gene: categories, or numbers, whose effect may be curved.
    remove_depth
        Whether to turn counts into Pearson residuals. By default where all values are non-negative integers;
        and for the calibrated choosers, logarithms of counts get their depth as a covariate.
    groupby
        A column of `obs`, for one hypergraph a group.
    n_resamples
        The number of random halves of the cells from which to find each edge's `stability`.
    max_candidates
        A target with more candidates than this has them screened before pruning.
    sample_cells
        The most cells used for screening, the robust tests and the ranking. Polynomial fits use all cells.
    gaussian_cells
        The most cells used by Gaussian and scikit-learn levels, whose time grows with the cube. By default
        1,000 for tests and predictions and 500 for noise ratios, whose eigendecompositions cost more.
    layer
        Read this layer in place of `X`.
    table_key
        The table of a SpatialData.
    key_added
        Where to store the result.
    n_jobs
        The number of threads. The result does not depend on it.
    rng
        The seed for samples and null draws.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    The copy, or `None`. An earlier result under the same key is replaced.

    `uns["chd"]`
        The tables that `hgw.get.chd_edges`, `chd_targets`, `chd_path` and `chd_differences` read; the genes x
        hyperedges `incidence`; `constant_genes` and `duplicate_genes`; the fitted `models`; and `params`.
    `varp["chd_connectivities"]`
        [source, target]: each edge's activation.
    `varp["chd_scores"]`
        [source, target]: a ranking of all pairs, edges or not.

    Examples
    --------
    >>> import anndata, hgw, numpy as np
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    >>> adata = anndata.AnnData(np.c_[a, b, c, a * b], var={"var_names": list("abcy")})
    >>> hgw.tl.chd(adata, targets="y")
    >>> hgw.get.chd_targets(adata)["equation"].item()
    'y = a*b'
    """
    kernel = 2 * Linear() + Quadratic() + Gaussian() if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"`kernel` must be built from `hgw.kernels`, as `Linear() + Quadratic()` is, not {kernel!r}."
        )
    if not (remove_depth is None or isinstance(remove_depth, bool)):
        raise ValueError(f"`remove_depth` must be True, False or None, not {remove_depth!r}.")
    n_resamples = check_integer("n_resamples", n_resamples, 0)
    if gaussian_cells is not None:
        gaussian_cells = check_integer("gaussian_cells", gaussian_cells, FEWEST_CELLS, _MOST_GAUSSIAN_CELLS)
    plan = Plan(
        levels_of(kernel),
        *inputs.read_choosers(kernel_chooser, ancestor_chooser, noise_threshold),
        gamma=None if gamma is None else inputs.check_number("gamma", gamma, math.inf),
        alpha=inputs.check_number("alpha", alpha, 1),
        min_effect=inputs.check_number("min_effect", min_effect, 1, allow_zero=True),
        max_candidates=check_integer("max_candidates", max_candidates, 3),
        sample_size=max(gaussian_cells or 0, check_integer("sample_cells", sample_cells, FEWEST_CELLS)),
        dense_size=gaussian_cells or 1000,
        eigen_size=gaussian_cells or 500,
        seed=resolve_seed(rng),
        n_jobs=n_jobs,
    )
    pairs, named_clusters = inputs.read_pairs(possible_edges), inputs.name_clusters(clusters)
    wanted, keys = None if targets is None else as_list(targets), list(dict.fromkeys(as_list(covariates)))
    if wanted == []:
        raise ValueError("`targets` must name at least one gene, or be None for all.")
    if first_stage is not None and not named_clusters:
        raise ValueError("`first_stage` needs `clusters`.")

    with editing(data, table_key, copy=copy, writes={key_added: kinds.CHD}) as (adata, returned):
        earlier = None if first_stage is None else read_model(adata, first_stage)
        if earlier is not None and earlier.params.get("groupby") != groupby:
            raise ValueError(f"`first_stage` was fitted with `groupby={earlier.params.get('groupby')!r}`.")
        expression = inputs.require_expression(adata, layer)
        design, categories = inputs.read_covariates(adata, keys)
        named = [*(wanted or []), *(gene for members in named_clusters.values() for gene in members)]
        panel = inputs.choose_panel(
            expression, genes, named=named, pairs=pairs, remove_depth=remove_depth, n_jobs=n_jobs
        )
        tested = plan.kernel_chooser.makes_tests or plan.ancestor_chooser.makes_tests
        logged = tested and remove_depth is None and not panel.are_counts and are_logged_counts(expression)
        if logged:
            design = with_depth(design, expression, n_jobs)
        names = panel.genes.names.tolist()
        units = inputs.locate_clusters(panel, named_clusters)
        question = Question(
            list(range(len(names))) if wanted is None else panel.locate(wanted, "targets"),
            inputs.allowed_edges(panel.genes.names, pairs),
            list(units.values()),
        )
        readers = inputs.split_groups(adata, groupby, panel.reader(design))
        questions = dict.fromkeys(readers, question)
        if earlier is not None:
            for group in earlier.groups or readers:
                links = earlier.links(group if groupby else None, names)
                questions[group] = replace(question, first_stage=links)
        discoveries = discover_groups(readers, plan, questions, n_resamples)
        tables = tabulate(
            discoveries,
            names,
            units,
            grouped=groupby is not None,
            resampled=n_resamples > 0,
            eigen_size=plan.eigen_size,
        )
        if groupby is not None:
            tables["contrasts"] = compare(readers, discoveries, plan, names)
        small_groups = [group for group in readers if group not in discoveries]
        params = {
            "kernel": repr(kernel),
            "levels": [level.name for level in plan.levels],
            "kernel_chooser": kernel_chooser if isinstance(kernel_chooser, str) else "callable",
            "ancestor_chooser": ancestor_chooser if isinstance(ancestor_chooser, str) else "callable",
            "alpha": float(alpha),
            "min_effect": plan.min_effect,
            "noise_threshold": noise_threshold,
            "gamma": plan.gamma,
            "covariates": keys or None,
            "remove_depth": panel.are_counts,
            "depth_covariate": logged,
            "groupby": groupby,
            "first_stage": first_stage,
            "n_resamples": n_resamples,
            "max_candidates": plan.max_candidates,
            "sample_cells": plan.sample_size,
            "gaussian_cells": plan.dense_size,
            "gaussian_path_cells": plan.eigen_size,
            "layer": layer,
            "rng": plan.seed,
        }
        write_result(
            adata,
            key_added,
            params=params,
            panel=panel,
            discoveries=discoveries,
            tables=tables,
            clusters=units,
            categories=categories,
            small_groups=small_groups,
            kernel=describe_kernel(kernel),
            total_genes=expression.names if logged else None,
        )
    _report(tables, small_groups)
    return returned


def _report(tables: Mapping[str, pd.DataFrame], small_groups: list[str]) -> None:
    if len(constant := tables["constant_genes"]):
        where = " in some groups" if "group" in constant else ""
        _log.warning("CHD left out genes that are constant%s: %s.", where, listing(constant["gene"].unique()))
    if len(twins := tables["duplicate_genes"]):
        pairs = dict.fromkeys(
            f"{gene} = {first}" for gene, first in zip(twins["gene"], twins["same_as"], strict=True)
        )
        _log.warning("CHD cannot tell duplicate genes apart: %s.", listing(pairs))
    if small_groups:
        _log.warning("CHD left out groups with too few cells: %s.", listing(small_groups))
