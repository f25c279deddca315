"""The calibrated choice of ancestors on a polynomial level."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import fdtrc

from hgw._discovery.arrays import Floats, Indices, Mask, Unit, genes_of
from hgw._discovery.cells import Cells
from hgw._discovery.evidence import Evidence, weigh
from hgw._discovery.kernels import Level
from hgw._discovery.polynomial import Moments, evaluate, involvement, terms_of, with_target

EXACT = 1e-8
"""A residual variance below this share of the target's is rounding, and has nothing left to explain."""
_RIDGE = 1e-11
_MOST_SEARCHES = 10**300


@dataclass(frozen=True)
class Bar:
    """What a candidate must show."""

    pvalue: float
    """The error rate of one level of one target."""
    effect: float
    curved_effect: float
    """The floor for a level beyond the linear one, and for the ancestors that only it finds."""
    n_candidates: int


@dataclass(frozen=True)
class Support:
    """The evidence for one ancestor, given the others."""

    effect: float
    pvalue: float
    """Adjusted for the search among the target's candidates."""
    term: Floats
    """What it adds to the fit, on the sample."""


@dataclass(frozen=True)
class Selection:
    """A target's ancestors on one level."""

    residual: Floats
    """On the sample."""
    variance: float = 1.0
    ancestors: dict[Unit, Support] = field(default_factory=dict)
    pvalue: float = 1.0
    """That of the best ancestor, or of the best candidate that was turned down."""
    improves: bool = False
    """Whether this level is worth its complexity over the one that it was compared with."""


class LeastSquares:
    """A fit from a Gram matrix whose last row is the target's, and what leaving terms out would cost."""

    def __init__(self, gram: Floats, n_free: int) -> None:
        self._norms = np.sqrt(np.maximum(gram.diagonal()[:-1], 1e-12 * gram[-1, -1] + 1e-300))
        scaled = gram[:-1, :-1] / (self._norms[:, None] * self._norms)
        scaled.flat[:: len(scaled) + 1] += _RIDGE
        moments = gram[-1, :-1] / self._norms
        sides = np.eye(len(scaled), len(scaled) + 1)
        sides[:, -1] = moments
        solved = np.linalg.solve(scaled, sides)
        self._inverse, self._weights = solved[:, :-1], solved[:, -1]
        self.squares = max(0, gram[-1, -1] - moments @ self._weights) + EXACT * gram[0, 0]
        self.freedom = max(1, n_free - len(scaled))
        self.variance = self.squares / self.freedom

    @property
    def coefficients(self) -> Floats:
        """What multiplies each term."""
        return self._weights / self._norms

    @property
    def covariance(self) -> Floats:
        """That of the coefficients."""
        return self.variance * self._inverse / np.outer(self._norms, self._norms)

    def added_by(self, terms: Mask) -> Floats:
        """Return how the coefficients differ from those of the fit without these terms."""
        own = self._inverse[:, terms]
        return own @ np.linalg.solve(own[terms], self._weights[terms]) / self._norms

    def costs(self, groups: Mask) -> Floats:
        """Return the rise in the residual sum of squares from leaving out each row's terms."""
        sizes, costs = groups.sum(axis=1), np.empty(len(groups))
        for size in set(sizes.tolist()):
            places = np.nonzero(groups[sizes == size])[1].reshape(-1, size)
            weights = self._weights[places][:, :, None]
            blocks = self._inverse[places[:, :, None], places[:, None, :]]
            costs[sizes == size] = (weights * np.linalg.solve(blocks, weights)).sum(axis=(1, 2))
        return np.maximum(costs, 0)

    def tests(self, groups: Mask) -> tuple[Floats, Floats, Floats]:
        """Return the F statistic, its p-value and the adjusted partial R^2 of each row's terms."""
        sizes, costs = groups.sum(axis=1), self.costs(groups)
        statistics = costs / sizes / self.variance
        effects = 1 - self.variance * (self.freedom + sizes) / (self.squares + costs)
        return statistics, fdtrc(sizes, self.freedom, statistics), effects


class _Trial:
    """One set of candidates, fitted on all cells and, when asked, checked on the sample."""

    def __init__(self, cells: Cells, terms: Indices, gram: Floats, groups: Mask, units: list[Unit]) -> None:
        self._cells, self._terms, self._gram = cells, terms, gram  # the target comes last in both
        self.groups, self.units = groups, units
        self.fit = LeastSquares(gram, cells.n_cells - cells.n_spent)

    def without(self, dropped: Mask) -> "_Trial":
        """Fit again without these units."""
        kept = np.flatnonzero(np.append(~self.groups[dropped].any(axis=0), True))
        gram, groups = self._gram.take(kept, 0).take(kept, 1), self.groups[~dropped].take(kept[:-1], 1)
        return _Trial(
            self._cells, self._terms.take(kept, 1), gram, groups, list(compress(self.units, ~dropped))
        )

    @cached_property
    def _sampled(self) -> tuple[Floats, LeastSquares]:
        cells, fit = self._cells, self.fit
        features = evaluate(self._terms, cells.sample)
        if len(cells.sample) < cells.n_cells:
            fit = LeastSquares(features @ features.T, len(cells.sample) - cells.n_spent)
        return features, fit

    @cached_property
    def residual(self) -> Floats:
        """What the fit leaves of the target, on the sample."""
        features, fit = self._sampled
        return features[-1] - fit.coefficients @ features[:-1]

    def check(self, terms: Mask) -> tuple[Evidence, Floats]:
        """Return the robust test of these terms, and what they add to the fit."""
        features, fit = self._sampled
        added, size = fit.added_by(terms) @ features[:-1], int(terms.sum())
        n_spent = self._cells.n_spent + len(terms) - size
        return weigh(self.residual + added, added, freedom=size, n_spent=n_spent), added


def select_polynomial(
    level: Level, moments: Moments, cells: Cells, target: int, units: list[Unit], simpler: Selection, bar: Bar
) -> Selection:
    """Drop the weakest candidate until each of the others is significant and large enough, given the rest."""
    terms = terms_of(level, genes_of(units))
    posed = with_target(terms, target)
    trial = _Trial(cells, posed, moments.select(posed), involvement(terms, units), units)
    # A newcomer to the quadratic level was picked from all products; an ancestor so far was not picked again.
    searched = bar.n_candidates * (bar.n_candidates + 1) / 2 if level.quadratic else bar.n_candidates
    while True:
        units = trial.units
        searches = np.array([1 if unit in simpler.ancestors else searched for unit in units])
        statistics, pvalues, effects = trial.fit.tests(trial.groups)
        floors = np.where((searches > 1) & (level.quadratic > 0), bar.curved_effect, bar.effect)
        failing = (pvalues * searches > bar.pvalue) | (effects < floors)
        idle = failing & (statistics < 1)
        if 1 < idle.sum() < len(units) and trial.fit.tests(trial.groups[idle].any(axis=0)[None])[0][0] < 1.5:
            # Together they explain no more than chance, so that they can go at once.
            trial = trial.without(idle)
            continue
        added = {}
        if not failing.any() or len(units) == 1:
            for place in np.argsort(statistics, kind="stable"):
                robust, added[units[place]] = trial.check(trial.groups[place])
                pvalues[place] = max(pvalues[place], robust.pvalue)
                failing[place] |= (
                    pvalues[place] * searches[place] > bar.pvalue or robust.per_cell < bar.effect
                )
                if failing[place]:
                    break
        if not failing.any():
            break
        if len(units) == 1:
            return Selection(cells.sample[:, target], pvalue=min(1.0, pvalues[0] * searched))
        trial = trial.without(np.arange(len(units)) == np.where(failing, statistics, np.inf).argmin())

    ancestors = {}
    for unit, effect, pvalue in zip(units, effects, pvalues * searched, strict=True):
        before = simpler.ancestors[unit].pvalue if unit in simpler.ancestors else 1.0
        ancestors[unit] = Support(float(effect), min(float(pvalue), before), added[unit])
    best = min(support.pvalue for support in ancestors.values())
    if not level.quadratic and len(units) == 1:
        return Selection(trial.residual, trial.fit.variance, ancestors, best, improves=True)
    # Each ancestor was tested given the others; the fit as a whole must also beat the simpler one.
    new = len(set(units) - set(simpler.ancestors))
    freedom = max(1, trial.groups.shape[1] - 1 - len(genes_of(list(simpler.ancestors))))
    whole = weigh(simpler.residual, simpler.residual - trial.residual, freedom=freedom, n_spent=cells.n_spent)
    pvalue = whole.pvalue * min(math.comb(bar.n_candidates, new), _MOST_SEARCHES)
    gain = min(whole.per_cell, 1 - trial.fit.variance / simpler.variance)
    improves = pvalue <= bar.pvalue and gain >= (bar.curved_effect if level.quadratic else bar.effect)
    return Selection(trial.residual, trial.fit.variance, ancestors, min(1.0, max(best, pvalue)), improves)
