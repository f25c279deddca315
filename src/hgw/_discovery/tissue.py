"""The cells that CHD searches, as they are on their own, within their surroundings, or beside their neighbours."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from hgw._discovery.adjustment import Covariates, dense_columns
from hgw._discovery.arrays import Floats, Indices, Mask, members_of
from hgw._discovery.cell_types import find_states
from hgw._discovery.cells import Cells, require_cells, sparse_genes, standardise
from hgw._discovery.plan import Plan
from hgw._discovery.reader import Block, Reader
from hgw._discovery.surroundings import (
    N_SURROUNDING,
    Expectation,
    Nearest,
    Residuals,
    Values,
    correlations,
    indicators,
)
from hgw._hypergraph.order import spatial_order

# Cells are compared with their surroundings in memory, so large data are sampled. This many cells measure an
# effect at the default floor to 6% of itself; fewer are taken where they would hold more than so many values.
_MOST_CELLS = 100_000
_MOST_VALUES = 2**24
# The sample is made of compact patches. At this size five cells in six keep all their nearest neighbours.
_CELLS_A_PATCH = 512
# Genes that are not analysed still tell the depth. They are summed into this many pools, to bound the memory.
_POOLS = 8
# The neighbours of a cell, and the cells out to which its background reaches: one and three hops on a Voronoi graph.
N_NEIGHBORS = 6
_N_BACKGROUND = 42
# A neighbour is at most this many times as far as the typical one, as when the lift prunes edges that leap a gap.
_GAP = 3.1
# Between cells, values beyond about this many standard deviations grow only as their logarithm. One bright cell is
# the neighbour of several, and products with it would otherwise drown a response to two signals.
_BEND = 1.5
# One piece of tissue is cut into this many blocks, or up to twice as many: enough for a t test, and still large.
_FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class Tissue:
    """What is known of each of the data's cells, besides its genes."""

    points: Floats | None
    sections: Indices
    """No two donors share one."""
    types: Indices | None
    replicates: Indices | None
    """Donors or sections. Without them, blocks of tissue serve if there are points."""
    removes_surroundings: bool
    used: Mask
    """All but the cells that lack a position where others have one."""

    def replicates_of(self, rows: Indices) -> Indices | None:
        """Return the replicate of each of these cells."""
        if self.replicates is not None:
            return self.replicates[rows]
        if self.points is None:
            return None
        size = 2 ** int(np.log2(max(1, len(rows) / _FEWEST_BLOCKS)))
        blocks = np.empty(len(rows), np.intp)
        for number, block in enumerate(self._patches(self.points, rows, size)):
            blocks[block] = number
        return blocks

    def sample(self, rows: Indices, n_cells: int, rng: np.random.Generator) -> Indices:
        """Return about `n_cells` of these cells, in patches, as evenly from all sections as they allow."""
        if len(rows) <= n_cells:
            return rows
        if self.points is None:
            return np.sort(rng.choice(rows, n_cells, replace=False))
        patches = [rows[patch] for patch in self._patches(self.points, rows, _CELLS_A_PATCH)]
        turns = np.empty(len(patches))
        for own in members_of(self.sections[[patch[0] for patch in patches]]):
            turns[own] = rng.permutation(len(own)) + rng.random()
        patches = [patches[place] for place in np.argsort(turns)]
        n_patches = 1 + np.searchsorted(np.cumsum([len(patch) for patch in patches]), n_cells)
        return np.sort(np.concatenate(patches[:n_patches]))

    def _patches(self, points: Floats, rows: Indices, size: int) -> Iterator[Indices]:
        """Yield compact runs of `size` cells, a power of two, as places among `rows`."""
        for section in members_of(self.sections[rows]):
            ordered = section[spatial_order(points[rows[section]], 1)]
            yield from np.split(ordered, range(size, len(ordered), size))


@dataclass(frozen=True)
class Sample:
    """The cells in memory on which edges are described."""

    values: Values
    """As the search saw them."""
    replicates: Indices | None
    within_types: Values | None = None
    """The same cells, in any order and in the same units, once their types are taken out too."""


def plain_cells(reader: Reader, tissue: Tissue, plan: Plan) -> tuple[Cells, Sample]:
    """Take each cell on its own."""
    cells = standardise(reader, plan)
    values = _genes_and_pools(reader.genes, reader.are_counts, cells.sampled)
    loaded = _Loaded(replace(reader, rows=cells.sampled.rows), values, tissue, plan)
    typed = loaded.within_types()
    has_depth = typed.expectation.shows_depth()
    within = _in_units_of(typed.residuals(has_depth), loaded.residuals(has_depth))
    replicates = tissue.replicates_of(cells.sample_rows)
    return cells, Sample(cells.sample.astype(np.float32), replicates, within)


def cells_within_surroundings(
    reader: Reader, tissue: Tissue, plan: Plan, n_groups: int
) -> tuple[Cells, Sample]:
    """Take from each cell what it shares with its donor, its section and the cells around it."""
    mixed = _Loaded.sample(reader, tissue, plan, n_groups)
    typed = mixed.within_types()
    if tissue.points is not None:
        nearest = Nearest.find(tissue.points[mixed.rows], mixed.sections, N_SURROUNDING)
        for loaded in (mixed, typed):
            loaded.expectation.follow_nearest(nearest, slice(None))
    has_depth = typed.expectation.shows_depth()  # types and regions could hide it
    residuals = mixed.residuals(has_depth)
    cells, values = _standardised(residuals, mixed.covariates, reader.are_counts, plan)
    cells = replace(cells, is_sparse=mixed.is_sparse)
    return cells, Sample(
        values, tissue.replicates_of(mixed.rows), _in_units_of(typed.residuals(has_depth), residuals)
    )


class Neighborhoods:
    """Each cell's genes, and their means over its neighbours, given the types and the background around it."""

    def __init__(self, reader: Reader, tissue: Tissue, plan: Plan) -> None:
        if tissue.points is None:
            raise ValueError("`sources='neighbors'` needs the cells' coordinates, in `obsm[spatial_key]`.")
        self._tissue, self._plan, self._are_counts = tissue, plan, reader.are_counts
        mixed = _Loaded.sample(reader, tissue, plan, 1)
        self._rows, self._covariates = mixed.rows, mixed.covariates
        nearest = Nearest.find(tissue.points[mixed.rows], mixed.sections, _N_BACKGROUND)
        spacings = nearest.distances[:, N_NEIGHBORS // 2]
        spacings = spacings[(spacings > 0) & (spacings < np.inf)]
        if not len(spacings):
            raise ValueError("`sources='neighbors'` needs sections whose cells lie at different positions.")
        near = nearest.matrix(slice(N_NEIGHBORS), _GAP * np.median(spacings)) / N_NEIGHBORS
        background = slice(N_NEIGHBORS, None)

        typed = mixed.within_types()
        typed.expectation.follow_nearest(nearest, background)
        has_depth = typed.expectation.shows_depth()
        self.coexpression = correlations(mixed.residuals(has_depth).values)
        """Genes x genes, with the cell types still in."""
        own = typed.residuals(has_depth)
        # Bending lowers a sparse gene's mean where it is common, so the background is taken out once more.
        bent = Expectation(
            _BEND * np.arcsinh(_in_units_of(own, own) / _BEND), mixed.covariates, are_counts=False
        )
        bent.follow_nearest(nearest, background)
        self._own = replace(own, values=bent.departures())
        self._near = near @ _in_units_of(self._own, self._own)
        types = indicators(mixed.types)
        self._composition = sparse.hstack(
            [types, near @ types, nearest.matrix(background) @ types], format="csr"
        )

    def cells(self, rows: Indices | None) -> tuple[Cells, Sample]:
        """Return these cells, or all, with their own genes first and then those of their neighbours."""
        kept = np.arange(len(self._rows)) if rows is None else np.flatnonzero(np.isin(self._rows, rows))
        require_cells(len(kept))
        values = np.hstack([self._own.values[kept], self._near[kept]])
        basis = orthonormal(self._composition[kept]).astype(values.dtype)
        values -= basis @ (basis.T @ values)
        depths = None if self._own.depths is None else self._own.depths[kept]
        # The neighbours cannot give away a cell's own depth, so curved edges need no higher floor.
        residuals = Residuals(values, depths, np.zeros(values.shape[1]))
        plan = replace(
            self._plan, sample_size=len(kept)
        )  # effects between cells are small, and need all cells
        cells, values = _standardised(residuals, self._covariates.take(kept), self._are_counts, plan)
        # The values were bent, so no edge rests on outliers.
        cells = replace(cells, n_spent=cells.n_spent + basis.shape[1], is_sparse=np.ones_like(cells.usable))
        require_cells(cells.n_cells - cells.n_spent)
        return cells, Sample(values, self._tissue.replicates_of(self._rows[kept]))


class _Loaded:
    """Cells in memory, with what their covariates, donors and sections lead one to expect of them."""

    def __init__(self, reader: Reader, values: Values, tissue: Tissue, plan: Plan) -> None:
        self.rows, self._seed = reader.all_rows(), plan.seed
        self._varies = np.ptp(values[:, : len(reader.genes)], axis=0) > 0
        self.is_sparse = sparse_genes(reader, values[:, : len(reader.genes)])
        self.covariates, self.sections = reader.covariates.take(self.rows), tissue.sections[self.rows]
        self.expectation = Expectation(values, self.covariates, are_counts=reader.are_counts)
        for codes in self.covariates.codes.T:
            self.expectation.follow_groups(codes)
        if tissue.removes_surroundings:
            self.expectation.follow_groups(self.sections)
        self._groups = self.sections
        if tissue.types is None:
            self.types = find_states(self.residuals(reader.are_counts).values, plan.seed)
        else:
            self.types = tissue.types[self.rows]

    @classmethod
    def sample(cls, reader: Reader, tissue: Tissue, plan: Plan, n_groups: int) -> Self:
        """Read patches of the tissue, in one pass. Groups share the memory."""
        require_cells(reader.n_cells)
        n_cells = max(plan.sample_size, min(_MOST_CELLS, _MOST_VALUES // len(reader.genes)) // n_groups)
        rows = tissue.sample(reader.all_rows(), n_cells, np.random.default_rng([plan.seed, 5]))
        reader, task = replace(reader, rows=rows), partial(_genes_and_pools, reader.genes, reader.are_counts)
        return cls(
            reader, np.vstack(list(reader.map(task, n_jobs=plan.n_jobs, progress="Sampling"))), tissue, plan
        )

    def within_types(self) -> Self:
        """Return the same cells, expected to be like the others of their type, and of their type in their section."""
        typed = copy(self)
        typed.expectation = copy(self.expectation)
        typed.expectation.follow_groups(self.types)
        if np.ptp(self.sections):
            typed.expectation.follow_groups(self.types + (self.types.max() + 1) * self.sections)
        typed._groups = self.types
        return typed

    def residuals(self, has_depth: bool) -> Residuals:
        """Return the analysed genes less what is expected of them so far."""
        rng = np.random.default_rng([self._seed, 6])
        left = self.expectation.residuals(rng, self._groups, has_depth=has_depth)
        genes = slice(len(self._varies))
        return Residuals(left.values[:, genes] * self._varies, left.depths, left.depth_shares[genes])


def _without_depth(residuals: Residuals) -> Values:
    """Return the residuals centred, and without a cubic in the root of the depth."""
    values = residuals.values - residuals.values.mean(axis=0)
    if residuals.depths is not None:
        basis = orthonormal(np.vander(np.sqrt(residuals.depths), 4)).astype(values.dtype)
        values -= basis @ (basis.T @ values)
    return values


def _in_units_of(residuals: Residuals, other: Residuals) -> Values:
    """Return the residuals without the depth, divided by the standard deviations that the `other` have without it."""
    values = _without_depth(residuals)
    scales = (values if other is residuals else _without_depth(other)).std(axis=0)
    return (values / np.where(scales > 0, scales, 1)).astype(np.float32, copy=False)


def _genes_and_pools(genes: Indices, are_counts: bool, block: Block) -> Values:
    values = dense_columns(block.values, genes)
    others = np.setdiff1d(np.arange(block.values.shape[1]), genes)
    if len(others):
        pools = np.zeros((block.values.shape[1], min(_POOLS, len(others))))
        pools[others, np.arange(len(others)) % _POOLS] = 1
        values = np.hstack([values, block.values @ pools])
    return np.maximum(values, 0, dtype=np.float32) if are_counts else values


def _standardised(
    residuals: Residuals, covariates: Covariates, are_counts: bool, plan: Plan
) -> tuple[Cells, Values]:
    """Return the cells for the search, and all their standardised values."""
    if residuals.depths is not None:
        covariates = replace(
            covariates, numbers=np.column_stack([covariates.numbers, np.sqrt(residuals.depths)])
        )
    cells = standardise(Reader.of_array(residuals.values, covariates), plan)
    values = np.vstack(
        list(cells.reader.map(partial(_standardised_block, cells), n_jobs=plan.n_jobs, progress="Scaling"))
    )
    return replace(cells, are_counts=are_counts, depth_shares=residuals.depth_shares), values


def _standardised_block(cells: Cells, block: Block) -> Values:
    return cells.standardiser(block).astype(np.float32)


def orthonormal(design: Any) -> Floats:
    """Return orthonormal columns that span those of a dense or sparse design."""
    design = design.astype(np.float64)
    gram = design.T @ design
    gram = gram.toarray() if sparse.issparse(gram) else gram
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    variances, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = variances > 1e-9
    return design @ (axes[:, kept] / np.sqrt(variances[kept]) / norms[:, None])
