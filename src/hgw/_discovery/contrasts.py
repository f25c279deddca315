"""The strength of an edge in groups of cells where it was not found, so that groups can be compared."""

from functools import partial

import numpy as np
import pandas as pd

from hgw._discovery.arrays import Floats
from hgw._discovery.cells import Cells, standardise
from hgw._discovery.discover import Discovery
from hgw._discovery.kernels import Level
from hgw._discovery.plan import Plan
from hgw._discovery.polynomial import ONE, evaluate, involvement, monomials, with_target
from hgw._discovery.reader import Reader
from hgw._discovery.selection import LeastSquares
from hgw._execution.pool import ordered_map

_KNOTS = np.arange(-2, 3)


def compare(
    readers: dict[str, Reader], discoveries: dict[str, Discovery], plan: Plan, names: list[str]
) -> pd.DataFrame:
    """Return the strength in each group, and its error, of each edge that any group has."""
    ancestors: dict[int, set[int]] = {}
    levels: dict[int, list[Level]] = {}
    for finding in (finding for discovery in discoveries.values() for finding in discovery.findings):
        if finding.level is not None:
            ancestors.setdefault(finding.target, set()).update(finding.sources)
            levels.setdefault(finding.target, []).append(finding.level)
    posed = [(gene, sorted(ancestors[gene]), max(levels[gene], key=plan.levels.index)) for gene in levels]
    rows = []
    for group in discoveries:  # read again, so that only one group's sample is in memory at a time
        cells = standardise(readers[group], plan)
        measured = ordered_map(partial(_strengths, cells), posed, n_jobs=plan.n_jobs, progress="Comparing")
        for (target, genes, _), strengths in zip(posed, measured, strict=True):
            for gene, strength, error in zip(genes, *strengths, strict=True):
                rows.append((group, names[gene], names[target], strength, error))
    table = pd.DataFrame(rows, columns=["group", "source", "target", "strength", "error"], dtype=object)
    return table.astype({"strength": float, "error": float})


def _strengths(cells: Cells, posed: tuple[int, list[int], Level]) -> tuple[Floats, Floats]:
    """Return each source's partial correlation with the target, given the others, and its standard error.

    With several terms for a source, the correlation is the root of their adjusted partial R^2, and has no
    sign. Both are NaN where the cells are too few.
    """
    target, genes, level = posed
    values, n_spent = cells.sample[:, [*genes, target]], cells.n_spent
    n_sources = values.shape[1] - 1
    terms = monomials(range(n_sources), quadratic=level.quadratic > 0)
    groups = involvement(terms, [(source,) for source in range(n_sources)])
    features = evaluate(with_target(terms, n_sources), values)
    if level.flexible:
        bumps = np.exp(-((values.T[:-1, None] - _KNOTS[:, None]) ** 2) / 2).reshape(-1, len(values))
        features = np.vstack([features[:-1], bumps, features[-1]])
        groups = np.hstack([groups, np.repeat(np.eye(n_sources, dtype=bool), len(_KNOTS), axis=1)])
    correlations, errors = np.full((2, n_sources), np.nan)
    if len(values) - n_spent < 2 * len(features):
        return correlations, errors
    fit = LeastSquares(features @ features.T, len(values) - n_spent)
    residual = features[-1] - fit.coefficients @ features[:-1]
    for source, (group, effect) in enumerate(zip(groups, fit.tests(groups)[2], strict=True)):
        term = fit.added_by(group) @ features[:-1]
        total = residual + term
        if min(term @ term, total @ total) < 1e-12 * len(values):
            correlations[source], errors[source] = 0, fit.freedom**-0.5
            continue
        term, total = term / np.sqrt(np.mean(term**2)), total / np.sqrt(np.mean(total**2))
        plain = np.mean(term * total)
        influence = term * total - plain * (term**2 + total**2) / 2
        errors[source] = max(influence.std(), 1 - plain**2, 1e-3) / np.sqrt(fit.freedom)
        correlations[source] = np.sqrt(max(effect, 0))
        if (terms[0] == ONE).all() and not level.flexible:
            correlations[source] = np.copysign(plain, fit.coefficients[1 + source])
    return correlations, errors
