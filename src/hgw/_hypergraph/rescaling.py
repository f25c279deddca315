"""Putting cells' values on the natural log1p scale as they are read, so that no second matrix is stored."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


def to_linear(values: NDArray[Any], log_base: float | None, cofactor: float | None) -> NDArray[Any]:
    """Undo arcsinh(x / `cofactor`) if there is a cofactor, or else log1p if there is a base."""
    if cofactor is not None:
        return float(cofactor) * np.sinh(values)
    return values if log_base is None else np.expm1(values * float(np.log(log_base)))


@dataclass(frozen=True)
class Rescaling:
    """log1p of each value times a factor, which is its cell's or, for an intensity, its marker's."""

    cell_factors: NDArray[np.float32]
    """One for each cell."""
    marker_factors: NDArray[np.float32]
    """One for each column, and 0 for those that take the cell's factor."""
    log_base: float | None = None
    """Where the stored values are logarithms, their base. They are undone first."""
    cofactor: float | None = None
    """Where they are arcsinh(x / cofactor) instead, that is undone."""
    has_negatives: bool = False
    """Whether some stored values are below 0. They are read as 0."""

    def of_cells(self, rows: slice | NDArray[np.integer]) -> Self:
        """Keep the factors of these cells."""
        return replace(self, cell_factors=self.cell_factors[rows])

    def of_columns(self, positions: slice | NDArray[np.integer]) -> Self:
        """Keep the factors of these columns."""
        return replace(self, marker_factors=self.marker_factors[positions])

    def applied(self, block: Any) -> Any:
        """Return a rescaled float32 copy of a cells x columns array or CSR array."""
        if not sparse.issparse(block):
            values = np.array(block, np.float32, order="C")
            self.apply(values)
            return values
        factors = np.repeat(self.cell_factors, np.diff(block.indptr))
        if self.marker_factors.any():
            of_marker = self.marker_factors[block.indices]
            factors = np.where(of_marker > 0, of_marker, factors)
        values = np.array(block.data, np.float32)
        self._scale_and_log(values, factors)
        return sparse.csr_array((values, block.indices, block.indptr), block.shape)

    def apply(self, values: NDArray[np.float32]) -> None:
        """Rescale a cells x columns array in place. It may end in further columns of zeros."""
        factors = self.cell_factors[:, None]
        if self.marker_factors.any():
            of_marker = np.pad(self.marker_factors, (0, values.shape[1] - len(self.marker_factors)))
            factors = np.where(of_marker > 0, of_marker, factors)
        self._scale_and_log(values, factors)

    def _scale_and_log(self, values: NDArray[np.float32], factors: NDArray[np.float32]) -> None:
        if self.has_negatives:
            np.maximum(values, 0, out=values)
        if self.log_base is not None:
            values[...] = to_linear(values, self.log_base, self.cofactor)
        values *= factors
        values += 1
        np.log(values, out=values)  # unlike `log1p`, this has vector instructions on every processor
