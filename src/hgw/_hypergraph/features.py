"""Features of hyperedges, made one tile at a time so that they need never be held together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.pool import ordered_results, spans
from hgw._hypergraph.sections import Section
from hgw._hypergraph.tiles import WIDTH, Tile, correlate_members, new_tile, read_columns

R = TypeVar("R")

Reader: TypeAlias = Callable[[NDArray[np.intp]], Any]
"""Returns the values of the given cells, dense or sparse, with a row for each."""

TileMaker: TypeAlias = Callable[[slice], Tile]


class Block(Protocol):
    """A run of feature columns of one kind."""

    @property
    def n_columns(self) -> int:
        """The number of features."""

    def open(self, section: Section) -> TileMaker:
        """Load what the section needs, and return a function from up to 32 of the columns to a new tile."""


@dataclass(frozen=True)
class Stored:
    """Features that are already in a matrix."""

    matrix: NDArray[np.float32]

    @property
    def n_columns(self) -> int:
        """The number of features."""
        return self.matrix.shape[1]

    def open(self, section: Section) -> TileMaker:
        """Return the maker of the section's tiles."""
        return partial(_tile, self.matrix, section.rows)


@dataclass(frozen=True)
class PerColumn:
    """One feature for each column of values."""

    read: Reader
    n_columns: int
    feature: Callable[[Section, Tile], Tile]

    def open(self, section: Section) -> TileMaker:
        """Return the maker of the section's tiles."""
        values = self.read(section.rows)
        values = values.tocsc() if sparse.issparse(values) else np.ascontiguousarray(values, np.float32)
        return lambda columns: self.feature(section, _tile(values, np.arange(len(section.rows)), columns))


@dataclass(frozen=True)
class PairCorrelations:
    """Pearson's r of pairs of columns over the members of each hyperedge."""

    read: Reader
    pairs: NDArray[np.intp]

    @property
    def n_columns(self) -> int:
        """The number of features."""
        return len(self.pairs)

    def open(self, section: Section) -> TileMaker:
        """Return the maker of the section's tiles."""
        values = self.read(section.rows)
        values, rows = values.tocsc() if sparse.issparse(values) else values, np.arange(len(section.rows))

        def side(genes: NDArray[np.intp]) -> Tile:
            chosen = (
                values[:, genes]
                if sparse.issparse(values)
                else values.take(genes, axis=1).astype(np.float32, copy=False)
            )
            return _tile(chosen, rows, slice(0, len(genes)))

        return lambda columns: _correlation(section, *map(side, self.pairs[columns].T))


def as_given(section: Section, values: Tile) -> Tile:
    """Take each cell's values for the features of its hyperedge."""
    return values


def diffusion_correlation(section: Section, values: Tile) -> Tile:
    """Return Pearson's r of x and P x over the members of each hyperedge."""
    diffused = new_tile(len(values))
    diffused[:] = values
    return _correlation(section, values, section.walk.diffuse(diffused, 1))


def map_tiles(
    task: Callable[[slice, Tile], R], blocks: Sequence[Block], section: Section, *, n_jobs: int | None
) -> Iterator[R]:
    """Yield `task(columns, tile)` for all of a section's features. The task may overwrite the tile."""

    def run(make: TileMaker, offset: int, columns: slice) -> R:
        return task(slice(offset + columns.start, offset + columns.stop), make(columns))

    offset = 0
    for block in blocks:
        parts = spans(block.n_columns, WIDTH)
        yield from ordered_results(partial(run, block.open(section), offset), parts, n_jobs=n_jobs)
        offset += block.n_columns


def _tile(values: Any, rows: NDArray[np.intp], columns: slice) -> Tile:
    """Copy columns of a C-ordered float32 matrix, or all rows of those of a CSC one, into a new tile."""
    tile = new_tile(len(rows))
    if sparse.issparse(values):
        part = values[:, columns].astype(np.float32)
        part.resize(tile.shape)
        part.tocsr().toarray(out=tile)
    else:
        read_columns(values, rows, columns.start, columns.stop, tile)
    return tile


def _correlation(section: Section, x: Tile, y: Tile) -> Tile:
    out = new_tile(len(x))
    correlate_members(section.plan, x, y, out)
    return out
