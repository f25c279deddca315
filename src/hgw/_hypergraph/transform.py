"""Features and wavelet coefficients of a whole tissue, as matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.field import Field
from hgw._hypergraph.sections import Section
from hgw._hypergraph.tiles import Tile, write_columns


def feature_matrix(field: Field, n_jobs: int | None) -> Any:
    """Return hyperedges x features."""

    def write(
        blocks: list[Block], section: Section, out: NDArray[np.float32], rows: NDArray[np.intp]
    ) -> None:
        def write_tile(columns: slice, tile: Tile) -> None:
            write_columns(tile, None, np.ones_like(section.sizes), out, rows, columns.start, columns.stop)

        list(map_tiles(write_tile, blocks, section, n_jobs=n_jobs))

    return field.collect(write, field.n_columns, n_jobs=n_jobs, progress="Features")


def wavelet_matrix(field: Field, scales: tuple[int, ...], n_jobs: int | None) -> Any:
    """Return hyperedges x (bands x features)."""

    def write(
        blocks: list[Block], section: Section, out: NDArray[np.float32], rows: NDArray[np.intp]
    ) -> None:
        def write_tile(columns: slice, tile: Tile) -> None:
            section.walk.write_wavelets(tile, scales, out, rows, columns)

        list(map_tiles(write_tile, blocks, section, n_jobs=n_jobs))

    return field.collect(write, len(scales) * field.n_columns, n_jobs=n_jobs, progress="Wavelets")
