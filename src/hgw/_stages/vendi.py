"""The Vendi score (Friedman and Dieng, 2023) under cosine similarity."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special


def small_gram(values: NDArray[Any], *, additive: bool = False) -> NDArray[np.float64]:
    """Return U^T U or U U^T, whichever is smaller, where U holds the rows of `values` at unit length.

    The two have the same spectrum but for zeros. The first, which `additive` asks for, adds up over blocks.
    """
    unit = np.array(values, dtype=np.float64)
    lengths = np.linalg.norm(unit, axis=1, keepdims=True)
    np.divide(unit, lengths, out=unit, where=lengths > 0)
    return unit.T @ unit if additive or unit.shape[1] <= len(unit) else unit @ unit.T


def vendi(gram: NDArray[np.float64]) -> float:
    """Return the exponential of the entropy of the spectrum; NaN if all rows were zero."""
    if not (n_rows := np.trace(gram)):
        return np.nan
    return float(np.exp(special.entr(linalg.eigvalsh(gram / n_rows).clip(0)).sum()))
