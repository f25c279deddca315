"""The gene pairs whose correlation is worth following from niche to niche."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_PAIRS = 64  # two tiles of features, so that pairs cost less than a panel's means
_PAIRS_A_GENE = 2  # the fewest that still let a programme of three genes close its triangle


def shifted_moments(values: NDArray[Any], origin: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sums of products of `values - origin`, with their plain sums as one more row.

    With any one cell as the `origin`, a constant column sums to exactly nothing.
    """
    shifted = np.subtract(values, origin, dtype=np.float64)
    return np.vstack([shifted.T @ shifted, shifted.sum(axis=0)])


def coexpressed_pairs(moments: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the most strongly correlated pairs of columns, given their mean `shifted_moments`.

    No column is in more than two, which spreads the pairs over many gene programmes, where the strongest would
    otherwise take them all.
    """
    covariance = moments[:-1] - np.outer(moments[-1], moments[-1])
    varying = np.flatnonzero(covariance.diagonal() > 0)
    first, second = varying[np.array(np.triu_indices(len(varying), 1))]
    strength = covariance[first, second] ** 2 / (covariance[first, first] * covariance[second, second])
    chosen: list[list[int]] = []
    uses = np.zeros(len(covariance), int)
    for index in np.argsort(-strength.round(9), kind="stable"):
        pair = [first[index], second[index]]
        if uses[pair].max() < _PAIRS_A_GENE:
            uses[pair] += 1
            chosen.append(pair)
        if len(chosen) == MOST_PAIRS:
            break
    return np.array(chosen, dtype=np.intp).reshape(-1, 2)
