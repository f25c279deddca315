"""How well a linear classifier reads a class from a representation."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from hgw._execution.pool import count_workers, ordered_map
from hgw._stages.sampling import a_member_of_each, cross_groups
from hgw._stages.shifts import Shifts

SCORES = ("accuracy", "balanced_accuracy", "f1", "auroc")
_MOST_ITERATIONS = 300  # of the solver; on decorrelated features the predictions have settled by then
_TOLERANCE = 1e-5  # of the gradient; a tenth of scikit-learn's, as the penalty is weak
_RIDGE = 1e-4  # directions with less variance than this, such as rounding, are not blown up


@dataclass(frozen=True)
class Folds:
    """Sampled cells with their classes and folds."""

    rows: NDArray[np.intp]
    """Their places in the sample."""
    classes: NDArray[np.intp]
    donors: NDArray[np.intp]
    weights: NDArray[np.float64]
    """The share of its donor's cells that each stands for."""
    of_cell: NDArray[np.intp]
    """The fold in which each is held out."""

    @property
    def n_folds(self) -> int:
        """The number of folds."""
        return int(self.of_cell.max()) + 1


def deal_folds(
    classes: NDArray[np.intp], units: NDArray[np.intp], n_folds: int, random: np.random.Generator
) -> NDArray[np.intp]:
    """Return each cell's fold, keeping units whole and spreading each class's units evenly.

    Units are counted, not their cells: evening out cells can leave a fold without one of the classes.
    """
    from sklearn.model_selection import StratifiedGroupKFold

    pairs = cross_groups(units, classes)
    cells = a_member_of_each(pairs)
    of_pair, unit_of_pair = classes[cells], random.permutation(units.max() + 1)[units[cells]]
    n_folds = min(n_folds, np.bincount(of_pair).min())
    folds = np.empty(len(cells), np.intp)
    if len(np.unique(unit_of_pair)) == len(cells):
        folds[np.lexsort([unit_of_pair, of_pair])] = np.arange(len(cells)) % n_folds
    else:
        for fold, (_, held) in enumerate(StratifiedGroupKFold(n_folds).split(of_pair, of_pair, unit_of_pair)):
            folds[held] = fold
    return np.unique(folds, return_inverse=True)[1][pairs]


def probe_bytes(n_cells: int, n_features: int, n_jobs: int | None) -> int:
    """Return the memory that a sample and the fits on it take."""
    return (8 * n_cells + min(count_workers(n_jobs), 5) * (24 * n_cells + 32 * n_features)) * n_features


def score_folds(
    sample: NDArray[Any], folds: Folds, penalty: float, n_jobs: int | None, shifts: Shifts | None = None
) -> list[dict[str, float]]:
    """Score each fold with a classifier that is fitted on the others.

    Of the `shifts` that were taken out of the sample, it gets back those that follow the class in the other folds.
    """
    from sklearn.exceptions import ConvergenceWarning

    def score(fold: int) -> dict[str, float]:
        held = folds.of_cell == fold
        values = sample[folds.rows]
        if shifts is not None:
            values = shifts.of_cells(folds.rows).restored(
                values, np.where(held, -1, folds.classes), folds.donors
            )
        known = values[~held], folds.classes[~held], folds.weights[~held]
        probabilities = np.zeros((held.sum(), folds.classes.max() + 1))
        probabilities[:, np.unique(known[1])] = _predict(*known, values[held], penalty)
        return _scores(folds.classes[held], folds.weights[held], probabilities)

    with warnings.catch_warnings():
        # Where classes are separable the weights keep growing long after the predictions have settled.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return ordered_map(score, range(folds.n_folds), n_jobs=n_jobs, progress="Probing")


def _predict(
    known: NDArray[Any],
    classes: NDArray[np.intp],
    weights: NDArray[np.float64],
    unknown: NDArray[Any],
    penalty: float,
) -> NDArray[np.float64]:
    from sklearn.linear_model import LogisticRegression

    if np.ptp(classes) == 0:
        return np.ones((len(unknown), 1))
    # Holding a donor out makes its class rarer, and an unweighted fit would then bet against that class.
    weights = weights / np.bincount(classes, weights)[classes]
    weights /= weights.sum()
    centre, sphering = _fit_sphering(known, weights)
    model = LogisticRegression(C=1 / penalty, max_iter=_MOST_ITERATIONS, tol=_TOLERANCE)
    model.fit((known - centre) @ sphering, classes, sample_weight=weights)
    return model.predict_proba((unknown - centre) @ sphering)


def _fit_sphering(values: NDArray[Any], weights: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the centre and the map that standardise the columns and take out their correlations.

    Wavelet bands are strongly correlated. Scaled one by one, they would be penalised for it, and slow to fit.
    """
    centre = weights @ values
    weighted = values - centre
    weighted *= np.sqrt(weights)[:, None]
    covariance = weighted.T @ weighted
    spread = np.sqrt(covariance.diagonal())
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(values, axis=0) > 0)
    correlation = covariance * np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
    return centre, scale[:, None] * linalg.inv(linalg.cholesky(correlation))


def _scores(
    classes: NDArray[np.intp], weights: NDArray[np.float64], probabilities: NDArray[np.float64]
) -> dict[str, float]:
    from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

    present, called = np.unique(classes), probabilities.argmax(axis=1)
    _, recall, f1, _ = precision_recall_fscore_support(
        classes, called, labels=present, average="macro", sample_weight=weights, zero_division=0
    )
    area = np.nan
    if len(present) > 1:
        area = np.mean(
            [roc_auc_score(classes == c, probabilities[:, c], sample_weight=weights) for c in present]
        )
    found = (np.average(called == classes, weights=weights), recall, f1, area)
    return dict(zip(SCORES, map(float, found), strict=True))
