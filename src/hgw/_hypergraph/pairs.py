"""The gene pairs whose correlation is worth following from niche to niche."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hgw._execution.pool import ordered_results

MOST_PAIRS = 64
_PAIRS_A_GENE = 2


def coexpressed_pairs(
    read: Callable[[slice], NDArray[Any]], blocks: Sequence[slice], n_jobs: int | None
) -> NDArray[np.intp]:
    """Return the pairs of columns most strongly correlated over all cells, with no column in more than two.

    The cap spreads the pairs over many gene programmes, where the strongest would otherwise take them all.
    """
    origin = read(slice(0, 1))[0].astype(np.float64)  # a constant column then sums to exactly nothing

    def moments(rows: slice) -> NDArray[np.float64]:
        shifted = read(rows) - origin
        return np.vstack([shifted.T @ shifted, shifted.sum(axis=0)])

    sums = (
        np.asarray(sum(ordered_results(moments, blocks, n_jobs=n_jobs, progress="Gene pairs")))
        / blocks[-1].stop
    )
    covariance = sums[:-1] - np.outer(sums[-1], sums[-1])
    varying = np.flatnonzero(covariance.diagonal() > 0)
    first, second = varying[np.array(np.triu_indices(len(varying), 1))]
    strength = covariance[first, second] ** 2 / (covariance[first, first] * covariance[second, second])
    chosen: list[list[int]] = []
    uses = np.zeros(len(origin), int)
    for index in np.argsort(-strength.round(9), kind="stable"):
        pair = [first[index], second[index]]
        if uses[pair].max() < _PAIRS_A_GENE:
            uses[pair] += 1
            chosen.append(pair)
        if len(chosen) == MOST_PAIRS:
            break
    return np.array(chosen, dtype=np.intp).reshape(-1, 2)
