"""The calibrated choice of ancestors on a Gaussian or scikit-learn level.

Such a kernel fits anything in sample. So each cell is predicted from the cells before it, and a level or an
ancestor counts only where it makes those forecasts better.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from hgw._discovery.arrays import Floats, Unit, genes_of
from hgw._discovery.dense import Matrices, factorise, forecast_errors
from hgw._discovery.evidence import weigh, winsorised
from hgw._discovery.selection import EXACT, Bar, Selection, Support

MOST_UNITS = 8
"""A smooth function of more variables than this cannot be learned from a few thousand cells."""
_FIRST_RATIO = 0.1
_FEWEST_TUNING_CELLS = 300
_STILL_NEEDED = 0.01


@dataclass(frozen=True)
class _Forecast:
    errors: Floats
    loss: float
    ratio: float
    """Gamma over the flexible terms' variance."""


def _loss(errors: Floats) -> float:
    """Return the mean square, without the first forecasts and with the wildest capped."""
    squares = errors[len(errors) // 4 :] ** 2
    for _ in range(2):
        squares = np.minimum(squares, 25 * squares.mean())
    return float(squares.mean()) + EXACT


def _tuned(matrices: Matrices, y: Floats, genes: list[int], ratio: float) -> tuple[Floats, float, float]:
    """Return the kernel, and the best gamma as such and as a ratio, searched by decades from `ratio`."""
    matrix = matrices.flexible(genes)
    variance = max(float(matrix.diagonal().mean()), EXACT)
    matrices.add_polynomial(matrix, genes)
    # The noise variance does not depend on the number of cells, and half of them cost an eighth.
    size = max(_FEWEST_TUNING_CELLS, len(y) // 2)

    def loss(ratio: float) -> float:
        return _loss(forecast_errors(matrix[:size, :size], ratio * variance, y[:size], matrices.level))

    start, best = ratio, loss(ratio)
    for factor in (0.1, 10):
        while 5e-8 < ratio * factor < 5e2 and (trial := loss(ratio * factor)) < best:
            ratio, best = ratio * factor, trial
        if ratio != start:
            break
    return matrix, ratio * variance, ratio


def _forecast(matrices: Matrices, y: Floats, units: list[Unit], ratio: float) -> _Forecast:
    errors = y
    if units:
        matrix, gamma, ratio = _tuned(matrices, y, genes_of(units), ratio)
        errors = forecast_errors(matrix, gamma, y, matrices.level)
    return _Forecast(errors, _loss(errors), ratio)


def fit_dual(matrices: Matrices, target: int, genes: list[int], gamma: float | None) -> Floats:
    """Return `(K + gamma I)^-1 y`, by default with the gamma that forecasts best."""
    y = matrices.values[:, target]
    if gamma is None:
        matrix, gamma, _ = _tuned(matrices, y, genes, _FIRST_RATIO)
    else:
        matrix = matrices.whole(genes)
    return cho_solve((factorise(matrix, gamma, matrices.level).T, False), y, check_finite=False)


def _structure_left(matrices: Matrices, residual: Floats, units: list[Unit]) -> float:
    """Return the p-value for the flexible terms forecasting what a simpler level has left."""
    matrix = matrices.flexible(genes_of(units))
    tamed = winsorised(residual)
    gamma = max(2 * _FIRST_RATIO * float(matrix.diagonal().mean()), EXACT)
    forecasts = tamed - forecast_errors(matrix, gamma, tamed, matrices.level)
    return weigh(residual, forecasts).pvalue


def select_flexible(
    matrices: Matrices,
    target: int,
    suggest: Callable[[Floats, bool], list[Unit]],
    simpler: Selection,
    bar: Bar,
) -> tuple[Selection, list[Unit]]:
    """Return the ancestors, and the candidates that were tried.

    `suggest` finds the candidates on which a residual's mean depends, and optionally its size.
    """
    y = matrices.values[:, target]
    residual = simpler.residual[: len(y)]
    tried = list(simpler.ancestors)
    units = tried + _newcomers(suggest(residual, True), tried, len(tried))
    if not 0 < len(units) <= MOST_UNITS:
        return Selection(residual), tried
    searches = math.comb(bar.n_candidates, len(units) - len(tried))
    pvalue = min(1.0, searches * _structure_left(matrices, residual, units))
    if pvalue > bar.pvalue:
        return Selection(residual, pvalue=pvalue), units

    forecast = _forecast(matrices, y, units, _FIRST_RATIO)
    ancestors, forecast = _eliminate(matrices, y, units, units, forecast, simpler, bar)
    tried = units
    # A weak ancestor shows only once the strong ones are fitted well.
    while ancestors and (more := _newcomers(suggest(forecast.errors, False), tried, len(ancestors))):
        tried, units = tried + more, [*ancestors, *more]
        wider = _forecast(matrices, y, units, forecast.ratio)
        if wider.loss > (1 - bar.effect) * forecast.loss:
            break
        added, wider = _eliminate(matrices, y, units, more, wider, simpler, bar)
        if not added:
            break
        units = [*ancestors, *added]
        ancestors, forecast = _eliminate(matrices, y, units, units, wider, simpler, bar)
    improves = bool(ancestors) and forecast.loss < (1 - bar.curved_effect) * _loss(residual)
    return Selection(forecast.errors, forecast.loss, ancestors, pvalue, improves), tried


def _newcomers(suggested: list[Unit], known: list[Unit], n_kept: int) -> list[Unit]:
    room = min(MOST_UNITS - n_kept, max(2, 5 - n_kept))
    return [unit for unit in suggested if unit not in known][: max(0, room)]


def _eliminate(
    matrices: Matrices,
    y: Floats,
    units: list[Unit],
    doubted: list[Unit],
    forecast: _Forecast,
    simpler: Selection,
    bar: Bar,
) -> tuple[dict[Unit, Support], _Forecast]:
    """Try the forecast without each doubted unit, the last first, and return those that it misses."""
    ancestors: dict[Unit, Support] = {}
    late = slice(len(y) // 4, len(y))
    for unit in doubted[::-1]:
        others = [other for other in units if other != unit]
        without = _forecast(matrices, y, others, forecast.ratio)
        term = without.errors - forecast.errors
        effect = 1 - forecast.loss / without.loss
        pvalue = bar.n_candidates * weigh(without.errors[late], term[late]).pvalue
        needed = effect >= bar.curved_effect and pvalue <= bar.pvalue
        if (before := simpler.ancestors.get(unit)) is not None:
            pvalue = min(pvalue, before.pvalue)
            if not needed:
                # An established ancestor goes only where the flexible fit has explained it away.
                effect, needed = _still_needed(without.errors[late], before.term[late], bar)
        if needed:
            ancestors[unit] = Support(effect, pvalue, term)
        else:
            units, forecast = others, without
    return dict(reversed(ancestors.items())), forecast


def _still_needed(errors: Floats, term: Floats, bar: Bar) -> tuple[float, bool]:
    if weigh(errors, term).pvalue > _STILL_NEEDED:
        return 0.0, False
    effect = float((errors @ term) ** 2 / (errors @ errors) / (term @ term))
    return effect, effect >= bar.effect
