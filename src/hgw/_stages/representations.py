"""The representations that the paper compares, for a sample of cells. Only the sampled rows are ever held."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._hypergraph.features import map_tiles
from hgw._hypergraph.field import Field
from hgw._hypergraph.sections import Section
from hgw._hypergraph.tiles import Tile

Bands: TypeAlias = Callable[[Tile, NDArray[np.intp]], list[Tile]]
"""From a tile, which it may overwrite, to some rows of each of its bands."""


def hypergraph_diffusion(field: Field, cells: NDArray[np.intp], n_jobs: int | None) -> NDArray[np.float32]:
    """Return one step of the hypergraph's walk."""

    def of_section(section: Section) -> Bands:
        return lambda tile, rows: [section.walk.diffuse(tile, 1)[rows]]

    return _sample(field, cells, 1, of_section, n_jobs)


def hypergraph_wavelets(
    field: Field, cells: NDArray[np.intp], scales: tuple[int, ...], n_jobs: int | None
) -> NDArray[np.float32]:
    """Return the bands of the hypergraph's walk, side by side."""

    def of_section(section: Section) -> Bands:
        return lambda tile, rows: _differences(
            density[rows] * section.sizes[rows, None] for density in section.walk.densities(tile, scales)
        )

    return _sample(field, cells, len(scales), of_section, n_jobs)


def graph_wavelets(
    field: Field, graph: Any, cells: NDArray[np.intp], scales: tuple[int, ...], n_jobs: int | None
) -> NDArray[np.float32]:
    """Return the bands of the lazy walk (I + A D^-1) / 2 on the spatial graph, side by side."""

    def of_section(section: Section) -> Bands:
        edges = sparse.csr_array(graph[section.rows][:, section.rows], dtype=np.float32)
        degrees = edges.sum(axis=0)
        stays = sparse.diags_array(np.where(degrees > 0, 0.5, 1), dtype=np.float32)
        walk = sparse.csr_array(stays + edges.multiply(0.5 / np.maximum(degrees, 1)), dtype=np.float32)

        def powers(tile: Tile, rows: NDArray[np.intp]) -> Iterator[Tile]:
            for steps in np.diff(scales, prepend=0):
                for _ in range(steps):
                    tile = walk @ tile
                yield tile[rows]

        return lambda tile, rows: _differences(powers(tile, rows))

    return _sample(field, cells, len(scales), of_section, n_jobs)


def _differences(powers: Iterator[Tile]) -> list[Any]:
    levels = list(powers)
    return [finer - coarser for finer, coarser in pairwise(levels)] + levels[-1:]


def _sample(
    field: Field,
    cells: NDArray[np.intp],
    n_bands: int,
    prepare: Callable[[Section], Bands],
    n_jobs: int | None,
) -> NDArray[np.float32]:
    out = np.empty((len(cells), n_bands, field.n_columns), np.float32)
    places = np.full(field.tissue.n_cells, -1)
    places[cells] = np.arange(len(cells))

    def fill(section: Section) -> None:
        rows = np.flatnonzero(places[section.rows] >= 0)
        if len(rows) == 0:
            return
        bands, into = prepare(section), places[section.rows[rows]]

        def write(columns: slice, tile: Tile) -> None:
            out[into, :, columns] = np.stack(bands(tile, rows), axis=1)[..., : columns.stop - columns.start]

        list(map_tiles(write, field.blocks, section, n_jobs=n_jobs))

    list(field.tissue.map(fill, n_jobs=n_jobs, progress="Representations"))
    return out.reshape(len(cells), -1)
