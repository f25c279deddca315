"""Permuting the condition among donors, which needs no assumption about the shape of their values."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from hgw._stages.model import ROUNDING, Design, Floats, in_unit_range, without

# Each batch is drawn only for the features that need it. All 19,999 resolve a p-value of 0.05 over 1,000 niches.
_BATCHES = (999, *[1000] * 19)
_ENOUGH_RIVALS = 400  # a p-value is then known to a twentieth of itself


def permutations(blocks: NDArray[np.intp], n_orders: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Return samples x `n_orders`: random orders in which each sample stays within its block."""
    orders = np.empty((len(blocks), n_orders), np.intp)
    orders[np.argsort(blocks, kind="stable")] = np.argsort(blocks + random.random((n_orders, len(blocks)))).T
    return orders


def permutation_pvalues(design: Design, values: Floats, seed: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each feature's p-value, and whether no other arrangement of the donors explains it as well."""
    nuisance = linalg.orth(design.nuisance * design.root_weights)

    def directions(columns: Floats) -> Floats:
        residuals = without(columns * design.root_weights, nuisance)
        lengths = np.linalg.norm(residuals, axis=0)
        return residuals / np.where(lengths > ROUNDING, lengths, np.inf)

    # Permuting what the covariates leave of the condition keeps their own effects out of the test.
    condition = without(in_unit_range(design.condition), design.nuisance)
    observed, features = directions(condition[:, None])[:, 0], directions(values)
    to_reach = np.abs(observed @ features) - ROUNDING

    n_drawn, n_same, n_rivals = np.zeros((3, values.shape[1]))
    for orders in _batches(design.blocks, seed):
        if not (unsettled := n_rivals < _ENOUGH_RIVALS).any():
            break
        permuted = directions(condition[orders])
        same = np.abs(observed @ permuted) > 1 - ROUNDING
        explained = np.abs(permuted[:, ~same].T @ features[:, unsettled])
        n_rivals[unsettled] += (explained >= to_reach[unsettled]).sum(axis=0)
        n_same[unsettled] += same.sum()
        n_drawn[unsettled] += len(same)
    return (1 + n_same + n_rivals) / (1 + n_drawn), n_rivals == 0


def _batches(blocks: NDArray[np.intp], seed: int) -> Iterator[NDArray[np.intp]]:
    random = np.random.default_rng(seed)
    return (permutations(blocks, size, random) for size in _BATCHES)
