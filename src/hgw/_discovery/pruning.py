"""The published method: noise ratios with their Z intervals, the pruning path and the choosers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hgw._discovery.arrays import Floats, Unit
from hgw._discovery.dense import DenseRegression
from hgw._discovery.polynomial import PolynomialRegression

Regression: TypeAlias = PolynomialRegression | DenseRegression
Chooser: TypeAlias = str | Callable[[pd.DataFrame], Any]
KERNEL_CHOOSERS = ("calibrated", "min_noise", "threshold")
ANCESTOR_CHOOSERS = ("calibrated", "max_increment", "threshold")
MEASURES = ("gamma", "noise", "z_low", "z_high")


@dataclass(frozen=True)
class Step:
    """One regression on the path."""

    units: list[Unit]
    activations: Floats
    gamma: float
    noise: float
    z_low: float
    z_high: float
    pvalue: float
    """The share of null draws with a noise ratio as low."""


def measure(regression: Regression, *, gamma: float | None, published: bool, seed: int) -> Step:
    """Return the noise ratio, its Z interval and the activations."""
    spectrum = regression.spectrum
    gamma = spectrum.quietest_gamma(published=published) if gamma is None else gamma
    noise = float(spectrum.noise(np.array([gamma]))[0])
    null = spectrum.null_noise(gamma, seed)
    tail = len(null) // 20
    pvalue = (1 + int(np.searchsorted(null, noise, "right"))) / (1 + len(null))
    activations = regression.activations(gamma)
    return Step(regression.units, activations, gamma, noise, null[tail], null[-tail - 1], pvalue)


def prune(first: Step, refit: Callable[[list[Unit]], Step], last: Collection[Unit] = ()) -> list[Step]:
    """Drop the least activated unit and refit, down to one. Units in `last` go after all others."""
    path = [first]
    while len((step := path[-1]).units) > 1:
        # Ties go against the later unit, whichever way rounding falls.
        activations = step.activations * (1 - 1e-9 * np.arange(len(step.units)))
        weakest = np.lexsort((activations, np.array([unit in last for unit in step.units])))[0]
        path.append(refit([unit for place, unit in enumerate(step.units) if place != weakest]))
    return path


def increments(path: list[Step]) -> Floats:
    """Return the rise of the noise ratio after each step, taking 1 for the empty set."""
    return np.diff([step.noise for step in path], append=1)


def choose_level(chooser: Chooser, names: list[str], steps: list[Step], threshold: float) -> int | None:
    """Return the position of the chosen level, or `None` for a target without ancestors."""
    if chooser == "min_noise":
        passing = [place for place, step in enumerate(steps) if step.noise < step.z_low]
        return min(passing, key=lambda place: steps[place].noise, default=None)
    if isinstance(chooser, str):
        return next((place for place, step in enumerate(steps) if step.noise < threshold), None)
    name = chooser(pd.DataFrame({"kernel": names, **_measures(steps)}))
    if name is not None and not (isinstance(name, str) and name in names):
        raise ValueError(f"`kernel_chooser` must return one of {names} or None, not {name!r}.")
    return None if name is None else names.index(name)


def choose_step(chooser: Chooser, path: list[Step], threshold: float) -> int | None:
    """Return the position of the step whose units are the ancestors, or `None` for no ancestors."""
    if chooser == "max_increment":
        return int(increments(path).argmax())
    if isinstance(chooser, str):
        return max((place for place, step in enumerate(path) if step.noise < threshold), default=None)
    sizes = [len(step.units) for step in path]
    row = chooser(pd.DataFrame({"n_candidates": sizes, **_measures(path), "increment": increments(path)}))
    is_row = isinstance(row, int | np.integer) and not isinstance(row, bool) and 0 <= row < len(path)
    if row is not None and not is_row:
        raise ValueError(
            f"`ancestor_chooser` must return a row from 0 to {len(path) - 1} or None, not {row!r}."
        )
    return None if row is None else int(row)


def _measures(steps: list[Step]) -> dict[str, list[float]]:
    return {name: [getattr(step, name) for step in steps] for name in MEASURES}
