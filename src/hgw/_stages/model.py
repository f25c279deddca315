"""The linear model behind every comparison of conditions, with one row for each donor.

An effect is a weighted least-squares slope. Its variance is not assumed to be the same for all donors: those of one
condition may differ more, or have less tissue. Few donors say little about a variance, so each feature's is moved
towards that of similar features, as far as the features agree (Smyth, 2004).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special, stats

from hgw._stages.sampling import donor_weights

Floats: TypeAlias = NDArray[np.float64]

ALPHA = 0.05  # the conventional error rate: of intervals, and of the calls that plots and notes mark
FEWEST_DF = 2  # residual degrees of freedom for a test; with one, the variance rests on a single difference
ROUNDING = 1e-9  # numbers of order 1 that differ by less are equal
# Features needed for each term of the curve of variance against level; fewer would fit their own noise.
_FEATURES_FOR_TERMS = (3, 8, 50)
# The features' disagreement is taken at this upper confidence limit, since a dozen may agree by luck. The error
# rates that follow are in benchmarks/stages_calibration.py.
_CAUTION = 0.75
# This share of the samples, those with the most cells, shows how donors themselves differ.
_AMPLE_TISSUE = 0.25
# The least share of the mean donor's variance. It keeps donors that agree exactly from counting without bound.
_LEAST_SPREAD = 0.01
# Genes move in modules, so thousands say little more about the donors' spreads than this many.
_MOST_INDEPENDENT_FEATURES = 20
# Before moderation a variance is held to only this share of its floor. The floor itself would make features seem alike.
_LEAST_VARIANCE = 0.1
_LEAST_UNIT = 0.01  # of the cohort's unit, for a group that lacks a feature and so has none of its own
# The check on plain means is against a bias, which matters in large cohorts. It has at least this many degrees of
# freedom, so that a small cohort does not pay twice for being small.
_PLAIN_DF = 30
_TINY = 1e-150  # stands in for 0 in a denominator, and can still be squared


@dataclass(frozen=True)
class Design:
    """What is known of each sample: a donor, or in a paired design a donor under one condition."""

    condition: Floats
    """0 or 1 for two groups, or else a stage's number or a score."""
    donors: NDArray[np.integer]
    sizes: NDArray[Any]
    """The number of cells behind each sample."""
    covariates: Floats | None = None
    """Samples x covariates."""

    def take(self, rows: NDArray[np.bool_]) -> Self:
        """Keep these samples."""
        covariates = None if self.covariates is None else self.covariates[rows]
        return type(self)(self.condition[rows], self.donors[rows], self.sizes[rows], covariates)

    @cached_property
    def blocks(self) -> NDArray[np.intp]:
        """The samples that are compared with each other: those of one donor, or all donors with one sample."""
        _, donors, n_samples = np.unique(self.donors, return_inverse=True, return_counts=True)
        return np.unique(np.where(n_samples[donors] > 1, donors, -1), return_inverse=True)[1]

    @cached_property
    def nuisance(self) -> Floats:
        """Orthonormal columns that span the covariates and a level for each block."""
        columns = [np.eye(self.blocks.max() + 1)[self.blocks]]
        if self.covariates is not None:
            columns.append(in_unit_range(self.covariates))
        return linalg.orth(np.hstack(columns), rcond=ROUNDING)

    @cached_property
    def root_weights(self) -> Floats:
        """The square root of each sample's weight, as a column."""
        return np.sqrt(donor_weights(self.sizes))[:, None]

    @property
    def residual_df(self) -> int:
        """The degrees of freedom that the model leaves."""
        return len(self.condition) - 1 - self.nuisance.shape[1]

    @cached_property
    def is_confounded(self) -> bool:
        """Whether the covariates and the pairing determine the condition."""
        return bool(np.abs(without(in_unit_range(self.condition), self.nuisance)).max() < 100 * ROUNDING)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the design allows no test, or `None`."""
        n_samples = np.unique(self.condition, return_counts=True)[1]
        if len(n_samples) < 2:
            return "the donors do not differ in the condition"
        if self.is_confounded:
            return "the condition is confounded with the covariates or the pairing, so effects are unadjusted"
        if len(n_samples) == 2 and n_samples.min() == 1:
            return "a group has only one donor"
        if self.residual_df < FEWEST_DF:
            return f"{len(np.unique(self.donors))} donors are too few for this model"
        return None

    @cached_property
    def influence(self) -> Floats:
        """What each sample's value adds to the effect, per unit of the condition."""
        if len(np.unique(self.condition)) < 2:
            return np.full(len(self.condition), np.nan)
        if self.is_confounded:
            return replace(self, donors=np.arange(len(self.donors)), covariates=None).influence
        tested = self._weighted_basis[:, 0] * self.root_weights[:, 0]
        return tested / (tested @ (self.condition - self.condition.mean()))

    @cached_property
    def sides(self) -> Floats:
        """2 x samples: the weights of a later and an earlier mean, of whose difference the effect is a multiple.

        For two groups without covariates, these are the groups' own means.
        """
        sides = np.maximum([self.influence, -self.influence], 0)
        return sides / sides[0].sum()

    @cached_property
    def residual_shares(self) -> Floats:
        """The share of each sample's variance that stays in its residual: 1 less its leverage."""
        return np.maximum(1 - np.square(self._weighted_basis).sum(axis=1), ROUNDING)

    def residuals(self, values: Floats) -> Floats:
        """Return what the whole model leaves of samples x features."""
        return without(values * self.root_weights, self._weighted_basis) / self.root_weights

    @cached_property
    def _weighted_basis(self) -> Floats:
        """Orthonormal columns for the weighted model. The first is the condition's own part."""
        nuisance = linalg.orth(self.nuisance * self.root_weights)
        tested = without(in_unit_range(self.condition)[:, None] * self.root_weights, nuisance)
        return np.hstack([tested / np.linalg.norm(tested), nuisance])


@dataclass(frozen=True)
class Comparison:
    """One entry for each feature. All but the effects are NaN where the design allows no test."""

    effect: Floats
    standard_error: Floats
    df: Floats
    pvalue: Floats


def compare(
    design: Design, values: Floats, *, noise: Floats | None = None, levels: Floats | None = None
) -> Comparison:
    """Test each column of `values`, samples x features, for a change with the condition.

    `noise` is the variance that sampling cells alone gives each value, or each sample. `levels` has a number for
    each feature on which its variance may depend, such as the logarithm of its mean.
    """
    values = values - values[:1]
    effect = design.influence @ values
    if design.obstacle is not None:
        return Comparison(effect, *np.full((3, len(effect)), np.nan))
    floor = np.square(ROUNDING * effect) + _TINY
    if noise is not None:
        floor += np.square(design.influence) @ _with_patchiness(design, values, noise)
    error, df = np.sqrt(floor), np.full(len(effect), float(design.residual_df))
    varies = np.asarray(values.any(axis=0))
    if varies.any():
        levels = np.zeros(len(varies)) if levels is None else levels
        variances, spreads = _variances(design, values[:, varies])
        variances = np.maximum(variances, _LEAST_VARIANCE * floor[varies])
        variances, pooled_df = _moderated(variances, design.residual_df, levels[varies])
        error[varies] = np.sqrt(np.maximum(variances, floor[varies]))
        df[varies] = _allowing_for_spreads(pooled_df, design, spreads)
    return Comparison(effect, error, df, 2 * stats.t.sf(np.abs(effect) / error, df))


def compare_means(
    design: Design,
    values: Floats,
    transform: Callable[[Floats], Floats],
    *,
    noise: Floats,
    plain_unit: Callable[[Floats], Floats],
    at_own_means: bool = False,
) -> Comparison:
    """Test skewed values that are never negative, such as shares, on the scale of a `transform` that evens them out.

    The mean of a logarithm or a root falls as the variance rises. A condition with more varied donors, or less tissue,
    would so seem to have less of everything. The change must therefore show in the plain means too.

    `plain_unit(mean)` is the change in plain values that moves the transformed ones by 1. With `at_own_means`, each
    of two groups varies in proportion to its own mean. That finds manyfold changes in a small group, but is too bold
    for values that are often 0 by chance, as the shares in a small piece of tissue are.
    """
    if design.obstacle is not None:
        return compare(design, transform(values))
    means = design.sides @ values
    unit = np.maximum(plain_unit(means.mean(axis=0)), _TINY)
    even = compare(design, transform(values), noise=noise, levels=np.log(unit))
    of_means = np.maximum(effect_on_means(design, values, transform) * np.sign(even.effect), 0)

    statistic = np.minimum(np.abs(even.effect), of_means) / even.standard_error
    pvalue = 2 * stats.t.sf(statistic, even.df)

    # The plain means must also differ by their own error.
    are_plain_groups = len(np.unique(design.condition)) == 2 and design.nuisance.shape[1] == 1
    if at_own_means and are_plain_groups:
        units = np.maximum(plain_unit(means), _LEAST_UNIT * unit)[np.where(design.influence < 0, 1, 0)]
        plain = compare(design, design.residuals(values) / units, noise=noise, levels=np.log(unit))
        of_plain = 2 * stats.t.sf(of_means / plain.standard_error, even.df)
    else:
        plain = compare(design, values / unit, noise=noise, levels=np.log(unit))
        of_plain = 2 * stats.t.sf(np.abs(plain.effect) / plain.standard_error, np.maximum(even.df, _PLAIN_DF))
    return replace(even, pvalue=np.maximum(pvalue, of_plain))


def effect_on_means(design: Design, values: Floats, transform: Callable[[Floats], Floats]) -> Floats:
    """Return the effect where donors are averaged before the `transform`, and not after it."""
    later, earlier = transform(design.sides @ values)
    return (later - earlier) * np.abs(design.influence).sum() / 2


def adjust(pvalues: Floats) -> Floats:
    """Return the Benjamini-Hochberg false discovery rates of the p-values that are not NaN."""
    adjusted, tested = np.full(len(pvalues), np.nan), ~np.isnan(pvalues)
    adjusted[tested] = stats.false_discovery_control(pvalues[tested])
    return adjusted


def _variances(design: Design, values: Floats) -> tuple[Floats, Floats]:
    """Return the variance of each effect, and each sample's variance relative to the others.

    An effect's is the larger of two estimates. In one (HC2), each donor varies as its own residual says. That
    fails where a group's few donors happen to agree, so in the other, donors vary in the proportions that all
    features show.
    """
    shares, weights = design.residual_shares, np.square(design.influence)
    squares = np.square(design.residuals(values)) / shares[:, None]
    spreads = _donor_spreads(design, squares)
    pooled = (weights @ spreads) * np.average(squares / spreads[:, None], axis=0, weights=shares)
    return np.maximum(weights @ squares, pooled), spreads


def _allowing_for_spreads(df: Floats, design: Design, spreads: Floats) -> Floats:
    """Lower each feature's degrees of freedom, because the donors' `spreads` were estimated too.

    With one feature that gives Satterthwaite's, as in Welch's test. The cost is shared among the features.
    """
    parts = np.square(design.influence) * spreads
    satterthwaite = parts.sum() ** 2 / (np.square(parts) / design.residual_shares).sum()
    cost = 1 / np.clip(satterthwaite, 1, design.residual_df) - 1 / design.residual_df
    return 1 / (1 / df + cost / np.clip(len(df) - 1, 1, _MOST_INDEPENDENT_FEATURES))


def _with_patchiness(design: Design, values: Floats, noise: Floats) -> Floats:
    """Raise the `noise` of the samples with few cells to what their residuals show over all features.

    Cells come in patches, so a small piece of tissue is far less exact than its number of cells suggests.
    """
    excess = np.maximum(noise - np.quantile(noise, _AMPLE_TISSUE, axis=0), 0)
    squares = np.square(design.residuals(values)).mean(axis=1) / design.residual_shares
    terms = np.column_stack([np.ones(len(squares)), excess.mean(axis=1)])
    return noise + optimize.nnls(terms, squares)[0][1] * excess


def _donor_spreads(design: Design, squares: Floats) -> Floats:
    """Return each sample's relative variance: a line in the condition, plus a part that falls with its cells."""
    relative = (squares / (squares.mean(axis=0) + _TINY)).mean(axis=1)
    position = (design.condition - design.condition.min()) / np.ptp(design.condition)
    terms = np.column_stack([1 - position, position, design.sizes.min() / design.sizes])
    return np.maximum(terms @ optimize.nnls(terms, relative)[0], _LEAST_SPREAD)


def _moderated(variances: Floats, df: float, levels: Floats) -> tuple[Floats, Floats]:
    """Return the variances moved towards a curve through all of them, and their new degrees of freedom."""
    n_terms = int(np.searchsorted(_FEATURES_FOR_TERMS, len(variances), side="right"))
    if n_terms == 0:
        return variances, np.full(len(variances), df)
    curves = linalg.orth(np.vander(in_unit_range(levels), n_terms), rcond=ROUNDING)
    logs = np.log(variances) - _mean_log_chi2(df)
    departures = without(logs, curves)
    scatter = departures @ departures / stats.chi2.isf(_CAUTION, len(logs) - curves.shape[1])
    by_chance = special.polygamma(1, df / 2)
    # How far a feature's true variance may lie from the curve: the features' own differences, and the curve's error.
    doubt = max(scatter - by_chance, 0) + max(scatter, by_chance) * np.square(curves).sum(axis=1)
    candidates = np.geomspace(1e4, 0.01, 200)
    prior_df = np.interp(doubt, special.polygamma(1, candidates / 2), candidates)
    prior = np.exp(logs - departures + _mean_log_chi2(prior_df))
    return (df * variances + prior_df * prior) / (df + prior_df), df + prior_df


def _mean_log_chi2(df: Floats | float) -> Floats:
    """Return how far the logarithm of an estimated variance lies from that of the true one, on average."""
    return special.digamma(df / 2) - np.log(df / 2)


def in_unit_range(values: Floats) -> Floats:
    """Centre each column and scale it to a range of 1, so that its units do not matter."""
    ranges = np.ptp(values, axis=0)
    return (values - values.mean(axis=0)) / np.where(ranges > 0, ranges, np.inf)


def without(columns: Floats, basis: Floats) -> Floats:
    """Return what the orthonormal `basis` leaves of the `columns`."""
    return columns - basis @ (basis.T @ columns)
