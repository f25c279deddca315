"""Whether a donor's shares of the niches foretell the time to an event: a Cox model for each niche."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, stats

from hgw._stages.model import ALPHA, ROUNDING, Design, Floats, in_unit_range, without
from hgw._stages.permutation import permutation_pvalues
from hgw._stages.shares import angles, as_shares

_EVENTS_A_TERM = 3  # with fewer events for each term of the model, its terms can order the events perfectly
# Where they do all the same, the likelihood has no maximum. A log hazard ratio that gets this far is infinite.
_LARGEST_COEFFICIENT = 10


def find_obstacle(times: Floats, events: NDArray[np.bool_], covariates: Floats) -> str | None:
    """Return why the donors allow no test, or `None`."""
    needed = _EVENTS_A_TERM * (1 + _standardized(covariates).shape[1])
    if events.sum() < needed:
        return f"this model needs {needed} events, and there are {events.sum()}"
    if events.all() and np.ptp(times) == 0:
        return "all donors have the same time"
    return None


def fit_survival(
    times: Floats, events: NDArray[np.bool_], counts: Floats, covariates: Floats, seed: int
) -> dict[str, Floats]:
    """Return each niche's hazard ratio for one standard deviation of its share, on the arcsine scale.

    With few events the likelihood ratio test is too bold for a niche that a few donors have much of. So the donors'
    outcomes are also permuted, as in an exact log-rank test, and the larger p-value counts.
    """
    values, known = angles(as_shares(counts)), _standardized(covariates)
    spread = values.std(axis=0, ddof=1)
    values = (values - values.mean(axis=0)) / np.where(spread > ROUNDING, spread, np.inf)
    coefficient, error, gain = np.full((3, values.shape[1]), np.nan)
    baseline, _, least = _fit(times, events, known)
    is_new = np.linalg.norm(without(values, linalg.orth(known)), axis=0) > np.sqrt(ROUNDING)
    for niche in np.flatnonzero(is_new & events.any()):
        fitted, information, likelihood = _fit(times, events, np.column_stack([values[:, niche], known]))
        coefficient[niche], gain[niche] = fitted[0], likelihood - least
        error[niche] = np.sqrt(np.linalg.inv(information + ROUNDING * np.eye(len(fitted)))[0, 0])

    pvalue = np.full(values.shape[1], np.nan)
    if find_obstacle(times, events, covariates) is None:
        excess = events - _expected_events(times, events, np.exp(known @ baseline))
        design = Design(excess, np.arange(len(times)), np.ones(len(times)), known)
        pvalue = np.maximum(stats.chi2.sf(2 * gain, 1), permutation_pvalues(design, values, seed)[0])
        pvalue[~is_new] = 1  # a share that is constant, or that the covariates determine
    margin = np.where(np.isnan(pvalue), np.nan, stats.norm.isf(ALPHA / 2) * error)
    with np.errstate(over="ignore"):
        low, ratio, high = np.exp([coefficient - margin, coefficient, coefficient + margin])
    is_unbounded = np.abs(coefficient) >= _LARGEST_COEFFICIENT
    ratio[is_unbounded] = np.where(coefficient[is_unbounded] > 0, np.inf, 0)
    low[is_unbounded], high[is_unbounded] = np.nan, np.nan
    return {"hazard_ratio": ratio, "ci_low": low, "ci_high": high, "pvalue": pvalue}


def _standardized(covariates: Floats) -> Floats:
    """Return uncorrelated columns of variance 1 that span the covariates."""
    return linalg.orth(in_unit_range(covariates), rcond=ROUNDING) * np.sqrt(len(covariates))


def _fit(times: Floats, events: NDArray[np.bool_], terms: Floats) -> tuple[Floats, Floats, float]:
    """Return the coefficients, their information matrix and the log partial likelihood."""
    from statsmodels.duration.hazard_regression import PHReg

    n_terms = terms.shape[1]
    if not events.any():
        return np.zeros(n_terms), np.eye(n_terms), 0
    model: Any = PHReg(times, terms if n_terms else np.zeros((len(times), 1)), events, ties="efron")
    if n_terms == 0:
        return np.zeros(0), np.eye(0), model.loglike(np.zeros(1))
    best = optimize.minimize(
        lambda coefficients: -model.loglike(coefficients),
        np.zeros(n_terms),
        jac=lambda coefficients: -model.score(coefficients),
        bounds=[(-_LARGEST_COEFFICIENT, _LARGEST_COEFFICIENT)] * n_terms,
    )
    return best.x, -model.hessian(best.x), -best.fun


def _expected_events(times: Floats, events: NDArray[np.bool_], risks: Floats) -> Floats:
    """Return each donor's cumulative hazard (Breslow's), which is what a log-rank test sets against its event."""
    at_risk = times >= times[events, None]
    return risks * ((1 / (at_risk @ risks)) @ at_risk)
