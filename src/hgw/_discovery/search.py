"""The search for each target's ancestors: up the levels, then down the pruning path."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hgw._discovery.arrays import Floats, Indices, Unit, genes_of
from hgw._discovery.cells import Cells
from hgw._discovery.dense import DenseRegression, Matrices
from hgw._discovery.forecasting import select_flexible
from hgw._discovery.kernels import Level
from hgw._discovery.plan import Candidates, Finding, Link, Plan
from hgw._discovery.polynomial import Moments, PolynomialRegression, accumulate, monomials, with_target
from hgw._discovery.pruning import Step, choose_level, choose_step, measure, prune
from hgw._discovery.screening import Screen, units_holding
from hgw._discovery.selection import EXACT, Bar, Selection, select_polynomial
from hgw._execution.memory import require_memory
from hgw._execution.pool import count_workers, ordered_map

_LINEAR = Level("linear", 1, 0, ())
_CELLS_A_TERM = 4
_NEW_FACTORS = 8
_MATRICES_A_TARGET = 16


@dataclass(frozen=True)
class _Context:
    cells: Cells
    plan: Plan
    screen: Screen
    linear: Moments
    with_paths: bool


@dataclass(frozen=True)
class _Target:
    """A target after its linear fit, with the short lists for the polynomial levels."""

    gene: int
    units: list[Unit]
    bar: Bar
    linear: Selection
    linear_units: list[Unit]
    quadratic_units: list[Unit] = field(default_factory=list)
    moments: Moments | None = None

    @property
    def genes(self) -> Indices:
        return np.array(genes_of(self.units))


def search(cells: Cells, plan: Plan, candidates: Candidates, *, with_paths: bool = True) -> list[Finding]:
    """Return a finding for each target. Without paths, activations may be missing."""
    if any(level.flexible for level in plan.levels):
        n_cells, n_genes = cells.sample.shape
        n_values = _MATRICES_A_TARGET * min(plan.dense_size, n_cells) ** 2
        if plan.kernel_chooser != "calibrated":  # every candidate has a factor of its own
            n_values += min(plan.max_candidates, n_genes) * min(plan.eigen_size, n_cells) ** 2
        n_bytes = 8 * n_values * count_workers(plan.n_jobs)
        require_memory(n_bytes, what="The Gaussian level", way_out="Lower `gaussian_cells` or `n_jobs`.")
    context = _Context(cells, plan, Screen(cells, plan.dense_size), Moments.linear(cells), with_paths)
    posed = [(target, units) for target, units in candidates.items() if units]
    targets = ordered_map(partial(_shortlist, context), posed, n_jobs=plan.n_jobs, progress="Screening")
    if any(level.quadratic and not level.flexible for level in plan.levels):
        curved = [place for place, target in enumerate(targets) if target.quadratic_units]
        wanted = [
            with_target(monomials(genes_of(targets[t].quadratic_units)), targets[t].gene) for t in curved
        ]
        for place, moments in zip(curved, accumulate(cells, wanted, plan.n_jobs), strict=True):
            targets[place] = replace(targets[place], moments=moments)
    findings = ordered_map(partial(_finish, context), targets, n_jobs=plan.n_jobs, progress="Pruning")
    found = {finding.target: finding for finding in findings}
    return [found.get(target, Finding(target)) for target in candidates]


def _shortlist(context: _Context, posed: tuple[int, list[Unit]]) -> _Target:
    cells, plan, screen = context.cells, context.plan, context.screen
    gene, units = posed
    genes = np.array(genes_of(units))
    calibrated = "calibrated" in (plan.kernel_chooser, plan.ancestor_chooser)
    # The tests need several cells for each coefficient; the published choosers lean on gamma.
    n_terms = max(3, (len(cells.sample) - cells.n_spent) // _CELLS_A_TERM)
    most = min(plan.max_candidates, n_terms) if calibrated else plan.max_candidates
    shortlist = units if len(genes) <= most else units_holding(screen.linear(gene, genes, most), units, most)
    # A curved function of small counts can decode the depth, and with it the target's own part in that.
    curved_effect = max(plan.min_effect, cells.depth_share(gene))
    bar = Bar(plan.alpha / len(plan.levels), plan.min_effect, curved_effect, len(units))
    linear = Selection(cells.sample[:, gene])
    if calibrated or shortlist is not units:
        # Where candidates are exactly collinear many sets fit: take a small one, of independent inputs.
        forward, exact = screen.forward(gene, np.array(genes_of(shortlist)), most)
        start = units_holding(screen.least_dependent(forward, genes), units) if exact else shortlist
        linear = select_polynomial(_LINEAR, context.linear, cells, gene, start, linear, bar)
    target = _Target(gene, units, bar, linear, sorted(shortlist))
    if all(level.quadratic == 0 and not level.flexible for level in plan.levels):
        return target
    if plan.kernel_chooser == "calibrated":
        if linear.improves and linear.variance < 10 * EXACT and not plan.levels[0].quadratic:
            return target
        most = min(2 * plan.max_candidates // 3, math.isqrt(2 * n_terms) - 1)
    if len(genes) <= most:
        return replace(target, quadratic_units=units)
    kept = genes_of(list(linear.ancestors))
    factors = [
        factor for *pair, _ in screen.products(linear.residual, genes, _NEW_FACTORS) for factor in pair
    ]
    if plan.kernel_chooser != "calibrated":  # the levels are compared, so they share their candidates
        shared = sorted(units_holding(kept + factors[:_NEW_FACTORS] + genes_of(shortlist), units, most))
        return replace(target, linear_units=shared, quadratic_units=shared)
    most = max(min(most, len(kept) + _NEW_FACTORS), len(kept) + 2)
    return replace(target, quadratic_units=sorted(units_holding(kept + factors, units, most)))


class _Levels:
    """Fits one target on any level."""

    def __init__(self, context: _Context, target: _Target) -> None:
        self._context, self._target = context, target
        values = context.cells.sample[: context.plan.eigen_size]
        self._matrices = {level.name: Matrices(level, values) for level in context.plan.levels}

    def shortlist(self, level: Level) -> list[Unit]:
        simple = not level.quadratic and not level.flexible
        return (
            self._target.linear_units if simple else self._target.quadratic_units or self._target.linear_units
        )

    def _moments(self, level: Level) -> Moments:
        own = self._target.moments
        return own if level.quadratic and own is not None else self._context.linear

    def step(self, level: Level, units: list[Unit]) -> Step:
        plan, gene = self._context.plan, self._target.gene
        regression = (
            DenseRegression(self._matrices[level.name], gene, units)
            if level.flexible
            else PolynomialRegression(level, self._moments(level), self._context.cells.n_cells, gene, units)
        )
        return measure(
            regression, gamma=plan.gamma, published=plan.kernel_chooser == "min_noise", seed=plan.seed
        )

    def select(self, level: Level, simpler: Selection) -> tuple[Selection, list[Unit]]:
        """Return the calibrated choice of ancestors, and the candidates from which it was made."""
        target, cells = self._target, self._context.cells
        if level.flexible:
            matrices = Matrices(level, cells.sample[: self._context.plan.dense_size])
            return select_flexible(matrices, target.gene, self._suggest, simpler, target.bar)
        units = self.shortlist(level)
        if not level.quadratic:
            own = replace(target.linear, improves=target.linear.improves and not simpler.ancestors)
            return own, sorted({*units, *own.ancestors})
        return select_polynomial(
            level, self._moments(level), cells, target.gene, units, simpler, target.bar
        ), units

    def _suggest(self, residual: Floats, sizes_too: bool) -> list[Unit]:
        genes = self._context.screen.curves(residual, self._target.genes, sizes_too=sizes_too)
        return units_holding(genes, self._target.units)

    def climb(self, levels: list[Level]) -> tuple[Level | None, Selection, list[Unit]]:
        """Move up a level wherever that is worth it. The selection's p-value covers all levels."""
        chosen, units = None, self.shortlist(levels[0])
        best = Selection(self._context.cells.sample[:, self._target.gene])
        pvalue, bar = 1.0, self._target.bar
        for level in levels:
            if best.variance < 10 * EXACT:
                break
            selection, tried = self.select(level, best)
            # Significance that stays below the floor for depth may be the depth's doing.
            trusted = bar.curved_effect == bar.effect or not (level.quadratic or level.flexible)
            if selection.improves or (trusted and not best.ancestors):
                pvalue = min(pvalue, selection.pvalue)
            if selection.improves:
                chosen, best, units = level, selection, tried
        return chosen, replace(best, pvalue=min(1.0, pvalue * len(levels))), units


def _finish(context: _Context, target: _Target) -> Finding:
    plan, fits = context.plan, _Levels(context, target)
    compared: dict[str, Step] = {}
    if plan.kernel_chooser == "calibrated":
        level, selection, units = fits.climb(plan.levels)
        pvalue = selection.pvalue
    else:
        compared = {level.name: fits.step(level, fits.shortlist(level)) for level in plan.levels}
        steps = list(compared.values())
        place = choose_level(plan.kernel_chooser, list(compared), steps, plan.noise_threshold)
        level = None if place is None else plan.levels[place]
        units, selection = steps[place or 0].units, Selection(target.linear.residual)
        pvalue = min(step.pvalue for step in steps) if place is None else steps[place].pvalue
        if place is not None and plan.ancestor_chooser == "calibrated":
            _, selection, _ = fits.climb(plan.levels[: place + 1])
            units = sorted({*units, *selection.ancestors})

    # A target without ancestors still gets a path, to show why.
    shown = level or plan.levels[0]
    supports = selection.ancestors if plan.ancestor_chooser == "calibrated" else {}
    path: list[Step] = []
    if context.with_paths or (level is not None and plan.ancestor_chooser != "calibrated"):
        first = compared.get(shown.name)
        if first is None or first.units != units:
            first = fits.step(shown, sorted(units))
        path = prune(first, partial(fits.step, shown), supports)
    row = len(path) - len(supports) if path and supports else None
    if level is not None and plan.ancestor_chooser != "calibrated":
        row = choose_step(plan.ancestor_chooser, path, plan.noise_threshold)

    activations = dict.fromkeys(supports, np.nan)
    if row is not None:
        activations = dict(zip(path[row].units, path[row].activations, strict=True))
    links = []
    for unit, activation in activations.items():
        effect, own = (supports[unit].effect, supports[unit].pvalue) if supports else (np.nan, np.nan)
        links += [Link(gene, shown.name, float(activation), effect, own) for gene in unit]
    level = level if links else None
    return Finding(target.gene, len(target.units), level, links, pvalue, shown, path, row, compared)
