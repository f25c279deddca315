"""Niches on the spatial graph: their connected patches, and the borders between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.jit import helper, kernel


@dataclass(frozen=True)
class Borders:
    """Niches x niches, with nothing on the diagonal."""

    n_edges: NDArray[np.float64]
    expected: NDArray[np.float64]
    """The edges if each of a row's, in each section, ended at a random place on the other niches' borders."""
    n_touching: NDArray[np.float64]
    """Sections in which the two share an edge."""
    n_together: NDArray[np.float64]
    """Sections that have both."""


def find_patches(graph: Any, labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """Return each cell's connected set of one label, numbered from the largest down; -1 without a label."""
    first = _first_of_patch(graph.indptr, graph.indices, labels.astype(np.int32))
    sizes = np.bincount(first[labels >= 0], minlength=len(labels))
    firsts = np.flatnonzero(sizes)
    numbers = np.full(len(labels), -1, np.int32)
    numbers[firsts[np.argsort(-sizes[firsts], kind="stable")]] = np.arange(len(firsts))
    return numbers[first]


def find_borders(graph: Any, labels: NDArray[np.integer], sections: NDArray[np.integer]) -> Borders:
    """Count the edges of a symmetric graph between each two labels. Cells labelled -1 border nothing."""
    n, n_sections = int(labels.max()) + 1, int(sections.max()) + 1
    own, other = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
    crossing = np.flatnonzero((own != other) & (own >= 0) & (other >= 0))
    own, other, where = own[crossing].astype(np.intp), other[crossing], sections[graph.indices[crossing]]

    def count(rows: Any, columns: Any, width: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n_sections, width))

    pairs, lengths = count(where, own * n + other, n * n), count(where, own, n).toarray()
    others = np.maximum(lengths.sum(axis=1, keepdims=True) - lengths, 1)
    present = np.sign(count(sections[labels >= 0], labels[labels >= 0], n).toarray())
    apart = 1 - np.eye(n)
    return Borders(
        pairs.sum(axis=0).reshape(n, n),
        (lengths / others).T @ lengths * apart,
        pairs.sign().sum(axis=0).reshape(n, n),
        present.T @ present * apart,
    )


@kernel
def _first_of_patch(
    indptr: NDArray[np.integer], indices: NDArray[np.integer], labels: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Join cells in place, where SciPy would need two copies of the graph: one cut, and one transposed."""
    parent = np.arange(len(labels), dtype=np.int32)
    for cell in range(len(labels)):
        for other in indices[indptr[cell] : indptr[cell + 1]]:
            if other < cell and labels[other] == labels[cell]:
                a, b = _root(parent, cell), _root(parent, other)
                parent[max(a, b)] = min(a, b)
    for cell in range(len(labels)):
        parent[cell] = parent[parent[cell]]
    return parent


@helper
def _root(parent: NDArray[np.int32], cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell
