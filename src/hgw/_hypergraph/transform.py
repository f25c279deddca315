"""Features and wavelet coefficients of a whole tissue, as matrices."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.field import Field
from hgw._hypergraph.sections import Section
from hgw._hypergraph.tiles import Tile, write_columns

_Writer = Callable[[Section, Tile, NDArray[np.float32], NDArray[np.intp], slice], None]


def feature_matrix(field: Field, n_jobs: int | None) -> NDArray[np.float32]:
    """Return hyperedges x features."""

    def write(
        section: Section, tile: Tile, out: NDArray[np.float32], rows: NDArray[np.intp], columns: slice
    ) -> None:
        write_columns(tile, None, np.ones_like(section.sizes), out, rows, columns.start, columns.stop)

    return _fill(field, field.n_columns, write, n_jobs, "Features")


def wavelet_matrix(field: Field, scales: tuple[int, ...], n_jobs: int | None) -> NDArray[np.float32]:
    """Return hyperedges x (bands x features)."""

    def write(
        section: Section, tile: Tile, out: NDArray[np.float32], rows: NDArray[np.intp], columns: slice
    ) -> None:
        section.walk.write_wavelets(tile, scales, out, rows, columns)

    return _fill(field, len(scales) * field.n_columns, write, n_jobs, "Wavelets")


def _fill(field: Field, width: int, write: _Writer, n_jobs: int | None, progress: str) -> NDArray[np.float32]:
    def fill(
        blocks: list[Block], section: Section, out: NDArray[np.float32], rows: NDArray[np.intp]
    ) -> NDArray[np.float32]:
        list(
            map_tiles(
                lambda columns, tile: write(section, tile, out, rows, columns), blocks, section, n_jobs=n_jobs
            )
        )
        return out

    def fill_own(blocks: list[Block], section: Section) -> NDArray[np.float32]:
        return fill(
            blocks, section, np.empty((len(section.rows), width), np.float32), np.arange(len(section.rows))
        )

    if field.on_disk is not None:
        return field.collect(fill_own, width, n_jobs=n_jobs, progress=progress)
    # In this process, sections write straight into the result.
    whole = np.empty((field.tissue.n_cells, width), np.float32)
    list(
        field.map(
            lambda blocks, section: fill(blocks, section, whole, section.rows),
            n_jobs=n_jobs,
            progress=progress,
        )
    )
    return whole
