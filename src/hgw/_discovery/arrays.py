"""The types that CHD's modules share."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = slice | Indices
Unit: TypeAlias = tuple[int, ...]
"""Genes that are kept or pruned together: one gene, or a cluster."""


def genes_of(units: list[Unit]) -> list[int]:
    """Return the genes of these units, in order."""
    return [gene for unit in units for gene in unit]


def members_of(codes: Indices) -> list[Indices]:
    """Return the ascending places of each code that occurs."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
