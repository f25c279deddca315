"""Giving donors an equal say, however many cells each has."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_FULL_WEIGHT = 0.25  # of the median donor's cells; above it, donors differ by more than sampling adds


def donor_weights(sizes: NDArray[np.number]) -> NDArray[np.float64]:
    """Return 1 for each donor, or less for one with far fewer cells than is usual in the cohort."""
    return np.minimum(1, sizes / (_FULL_WEIGHT * np.median(sizes)))


def cross_groups(outer: NDArray[np.integer], inner: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return a number for each pair of two groupings that occurs, in the order of `outer`, then `inner`."""
    pairs = outer.astype(np.int64) * (int(inner.max()) + 2) + inner
    return pd.factorize(pairs, sort=True)[0]


def a_member_of_each(groups: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return one row of each of the groups 0, 1, ..."""
    rows = np.empty(int(groups.max()) + 1, np.intp)
    rows[groups] = np.arange(len(groups))
    return rows


def sample_evenly(groups: NDArray[np.integer], size: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Return `size` rows, ascending, as evenly from the groups as their sizes allow; or all, if fewer."""
    shuffled = random.permutation(len(groups))
    sizes = np.bincount(groups)
    turns = np.empty(len(groups), np.intp)
    turns[np.argsort(groups[shuffled], kind="stable")] = np.arange(len(groups)) - np.repeat(
        np.cumsum(sizes) - sizes, sizes
    )
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:size]])
