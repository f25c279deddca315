"""Short lists of candidates, for panels too large to fit all products of all genes."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import chdtrc

from hgw._discovery.arrays import Floats, Indices, Unit
from hgw._discovery.cells import Cells
from hgw._discovery.selection import EXACT, winsorised

_FEWEST_SCREENED_CELLS = 2000  # products are screened on at least this many, if the sample has them
_PRODUCTS_A_TARGET = 2**31  # cells x genes x genes; more cells are screened as far as this allows
_BINS = 8  # the quantiles of a gene between which a residual is compared
_SUGGESTIVE = 0.05  # the p-value, times the number of genes, below which one is tried at a flexible level


def units_holding(genes: list[int], units: list[Unit], most_genes: float = np.inf) -> list[Unit]:
    """Return the units of these genes, in their order, until they hold `most_genes`."""
    owners = {gene: unit for unit in units for gene in unit}
    chosen: list[Unit] = []
    size = 0
    for unit in dict.fromkeys(owners[gene] for gene in genes):
        if size >= most_genes:
            break
        chosen.append(unit)
        size += len(unit)
    return chosen


class Screen:
    """Ranks candidates for a target, or for a residual on the sample."""

    def __init__(self, cells: Cells, n_dense: int, floors: Floats) -> None:
        self.floors = floors
        # A gene with a higher floor for its effect needs to explain more for a place on the list.
        self._priorities = (floors.min() + EXACT) / (floors + EXACT)
        self._cells, self._n_dense = cells, n_dense
        n_genes = cells.sample.shape[1]
        self.n_cells = min(len(cells.sample), max(_FEWEST_SCREENED_CELLS, _PRODUCTS_A_TARGET // n_genes**2))

    def forward(self, target: int, genes: Indices, most: int) -> tuple[list[int], bool]:
        """Return the genes that forward selection adds, and whether they fit the target exactly."""
        correlations = self._cells.correlations
        shared, own, left = correlations[genes, target], np.ones(len(genes)), 1.0
        factors = np.empty((min(most, len(genes)), len(genes)))
        chosen: list[int] = []
        for step in range(len(factors)):
            gains = np.where(own > EXACT, shared**2 / np.maximum(own, EXACT), -1)
            best = int((gains * self._priorities[genes]).argmax())
            if gains[best] < 0 or left < EXACT:
                break
            norm = np.sqrt(own[best])
            factors[step] = (correlations[genes[best], genes] - factors[:step, best] @ factors[:step]) / norm
            shared = shared - factors[step] * (shared[best] / norm)
            own, left = own - factors[step] ** 2, left - gains[best]
            chosen.append(int(genes[best]))
        return chosen, left < EXACT

    def least_dependent(self, chosen: list[int], genes: Indices) -> list[int]:
        """Return the least correlated genes that span the same space as `chosen`."""
        correlations, chosen = self._cells.correlations, list(chosen)
        for _ in genes:
            shared = correlations[chosen][:, genes]
            weights = np.linalg.solve(correlations[np.ix_(chosen, chosen)], shared)
            # A swap multiplies the determinant of the correlations by the squared weight.
            gains = weights**2 * ((weights * shared).sum(axis=0) > 1 - EXACT)
            if gains.max() < 1.01:
                break
            old, new = np.unravel_index(gains.argmax(), gains.shape)
            chosen[old] = int(genes[new])
        return chosen

    def linear(self, target: int, genes: Indices, most: int) -> list[int]:
        """Rank genes by forward selection, with those that matter only jointly from partial correlations."""
        chosen, _ = self.forward(target, genes, most)
        if self._cells.n_cells < 2 * len(self._cells.correlations):
            return chosen
        strengths = self._partial_correlations[target, genes] * np.sqrt(self._priorities[genes])
        joint = genes[np.argsort(-strengths, kind="stable")[: most // 3]]
        return list(dict.fromkeys([*chosen[: most // 2], *joint.tolist(), *chosen]))

    @cached_property
    def _partial_correlations(self) -> Floats:
        correlations = self._cells.correlations
        precision = np.linalg.inv(correlations + EXACT * np.eye(len(correlations)))
        return np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))

    def products(self, residual: Floats, genes: Indices, most: int) -> list[tuple[int, int]]:
        """Return the pairs whose product best matches a residual. All are tried."""
        values, norms = self._factors
        residual = winsorised(residual[: len(values)])
        residual = (residual / (residual.std() or 1)).astype(np.float32)
        if 2 * len(genes) < values.shape[1]:
            values, places = values[:, genes], np.arange(len(genes))
        else:
            places = genes
        sums = np.zeros((values.shape[1],) * 2, dtype=np.float32)
        for sign in (1, -1):  # two symmetric products take half the work of one general product
            side = sign * residual > 0
            weighted = values[side]
            weighted *= np.sqrt(sign * residual[side])[:, None]
            sums += sign * (weighted.T @ weighted)
        scores = np.triu(np.abs(sums[np.ix_(places, places)]) / norms[np.ix_(genes, genes)]).ravel()
        best = np.argpartition(-scores, min(most, len(scores) - 1))[:most]
        best = best[np.argsort(-scores[best], kind="stable")]
        first, second = np.divmod(best, len(genes))
        return list(zip(genes[first].tolist(), genes[second].tolist(), strict=True))

    @cached_property
    def _factors(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the genes with outliers clipped, and the norm of each centred product of two."""
        values = np.ascontiguousarray(winsorised(self._cells.sample[: self.n_cells]), dtype=np.float32)
        squares = values**2
        raw = squares.T @ squares
        return values, np.sqrt(np.maximum(raw - (values.T @ values) ** 2 / len(values), 1e-3 * raw) + 1e-20)

    def curves(self, residual: Floats, genes: Indices, *, sizes_too: bool) -> list[int]:
        """Return the genes on whose quantiles a residual's mean depends, then those on which its size does.

        A product of any number of factors has no mean given one factor, but its size grows with each.
        """
        members, sizes = self._quantiles
        residual = winsorised(residual[: members.shape[1]])
        found = []
        for values in (residual, np.abs(residual)) if sizes_too else (residual,):
            values = (values - values.mean()) / (values.std() or 1)
            sums = (members @ values).reshape(sizes.shape)
            statistics = (sums**2 / np.maximum(sizes, 1)).sum(axis=1)[genes]
            pvalues = chdtrc(np.maximum((sizes[genes] > 0).sum(axis=1) - 1, 1), statistics)
            order = np.lexsort([-statistics, pvalues])
            found += genes[order[pvalues[order] * len(genes) < _SUGGESTIVE]].tolist()
        return list(dict.fromkeys(found))

    @cached_property
    def _quantiles(self) -> tuple[sparse.csr_array, Indices]:
        """Return (genes x bins) x cells indicators, and genes x bins counts. Equal values share a bin."""
        values = self._cells.sample[: self._n_dense]
        n_cells, n_genes = values.shape
        ranks = [np.searchsorted(np.sort(column), column) for column in values.T]
        bins = (np.array(ranks) * _BINS // n_cells + _BINS * np.arange(n_genes)[:, None]).ravel()
        entries = (np.ones(len(bins)), (bins, np.tile(np.arange(n_cells), n_genes)))
        members = sparse.csr_array(entries, shape=(n_genes * _BINS, n_cells))
        return members, np.diff(members.indptr).reshape(n_genes, _BINS)
