"""The types and small array operations that CHD's modules share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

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


def orthonormal(design: Any) -> Floats:
    """Return orthonormal columns that span those of a dense or sparse design."""
    design = design.astype(np.float64)
    gram = design.T @ design
    gram = gram.toarray() if sparse.issparse(gram) else gram
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    variances, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = variances > 1e-9
    return design @ (axes[:, kept] / np.sqrt(variances[kept]) / norms[:, None])
