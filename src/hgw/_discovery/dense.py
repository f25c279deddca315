"""The Gaussian and scikit-learn levels, which need a cells x cells matrix."""

import numpy as np
from scipy.linalg import solve_triangular

from hgw._discovery.arrays import Floats, Unit, genes_of
from hgw._discovery.kernels import Gaussian, Level, Mode
from hgw._discovery.spectrum import SMALLEST_EIGENVALUE, Spectrum
from hgw._execution.pool import spans

_CACHED_ROWS = 64


class Matrices:
    """One level's kernel on fixed cells, for any genes. Each gene's Gaussian factor is computed once."""

    def __init__(self, level: Level, values: Floats) -> None:
        self.level, self.values = level, values
        self._factors: dict[tuple[float, int], Floats] = {}

    def flexible(self, genes: list[int]) -> Floats:
        """Return the sum of the terms that are not polynomial."""
        first, *others = (self._term(mode, genes) for mode in self.level.flexible)
        return sum(others, first)

    def whole(self, genes: list[int]) -> Floats:
        """Return the kernel."""
        matrix = self.flexible(genes)
        self.add_polynomial(matrix, genes)
        return matrix

    def add_polynomial(self, matrix: Floats, genes: list[int]) -> None:
        """Add the constant, linear and quadratic terms."""
        x = self.values[:, genes]
        for rows in spans(len(x), _CACHED_ROWS):
            matrix[rows] += self.level.polynomial(x[rows], x)

    def energy_lost(self, units: list[Unit], dual: Floats) -> Floats:
        """Return `a . (K - K without the unit) a` for each unit."""
        genes = genes_of(units)
        x = self.values[:, genes]
        singles, pairs = (dual @ x) ** 2, ((x.T * dual) @ x) ** 2
        inside = [np.isin(genes, unit) for unit in units]
        lost = self.level.linear * np.array([singles[own].sum() for own in inside])
        lost += self.level.quadratic * np.array([pairs[own[:, None] | own].sum() for own in inside])
        for mode in self.level.flexible:
            whole = self._term(mode, genes)
            energy = dual @ whole @ dual
            for place, unit in enumerate(units):
                if isinstance(mode, Gaussian) and len(unit) == 1:
                    rest = whole / self._factor(mode, unit[0])
                else:
                    rest = self._term(mode, [gene for gene in genes if gene not in unit])
                lost[place] += energy - dual @ rest @ dual
        return lost

    def _term(self, mode: Mode, genes: list[int]) -> Floats:
        if not isinstance(mode, Gaussian):
            return mode(self.values[:, genes], self.values[:, genes])
        product = np.empty((len(self.values),) * 2)
        factors = [self._factor(mode, gene) for gene in genes]
        for rows in spans(len(product), _CACHED_ROWS):
            product[rows] = mode.scale
            for factor in factors:
                product[rows] *= factor[rows]
        return product

    def _factor(self, mode: Gaussian, gene: int) -> Floats:
        key = (mode.length_scale, gene)
        if key not in self._factors:
            x = self.values[:, gene]
            factor = self._factors[key] = np.empty((len(x),) * 2)
            for rows in spans(len(x), _CACHED_ROWS):
                factor[rows] = mode.factor(x[rows], x)
        return self._factors[key]


class DenseRegression:
    """Kernel ridge regression of a target on some units, in the space of the cells."""

    def __init__(self, matrices: Matrices, target: int, units: list[Unit]) -> None:
        self.units, self._matrices = units, matrices
        eigenvalues, self._vectors = np.linalg.eigh(matrices.whole(genes_of(units)))
        if eigenvalues[0] < -1e-6 * eigenvalues[-1]:
            raise _indefinite(matrices.level)
        self._eigenvalues = np.maximum(eigenvalues, 0)
        self._projections = matrices.values[:, target] @ self._vectors
        kept, energies = eigenvalues > SMALLEST_EIGENVALUE, self._projections**2
        self.spectrum = Spectrum(eigenvalues[kept], energies[kept], energies[~kept].sum(), len(kept))

    def activations(self, gamma: float) -> Floats:
        """Return each unit's share of `y . a`."""
        solved = self._projections / (self._eigenvalues + gamma)
        return self._matrices.energy_lost(self.units, self._vectors @ solved) / (self._projections @ solved)


def factorise(matrix: Floats, gamma: float, level: Level) -> Floats:
    """Return the lower Cholesky factor of `matrix + gamma I`."""
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, diagonal * (1 + 1e-10) + gamma)
    try:
        return np.asarray(np.linalg.cholesky(matrix.T), np.float64)  # symmetric, and LAPACK reads columns
    except np.linalg.LinAlgError:
        raise _indefinite(level) from None
    finally:
        np.fill_diagonal(matrix, diagonal)


def forecast_errors(matrix: Floats, gamma: float, y: Floats, level: Level) -> Floats:
    """Return each cell's error when it is predicted from the cells before it: one factorisation has all."""
    lower = factorise(matrix, gamma, level)
    return solve_triangular(lower, y, lower=True, check_finite=False) * lower.diagonal()


def _indefinite(level: Level) -> ValueError:
    return ValueError(f"`kernel`: the level {level.name!r} is not positive semi-definite on these cells.")
