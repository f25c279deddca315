"""Features and wavelet coefficients of a whole tissue, as matrices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import Tile, write_columns


def feature_matrix(tissue: Tissue, blocks: Sequence[Block], n_jobs: int | None) -> NDArray[np.float32]:
    """Return hyperedges x features."""
    out = np.empty((tissue.n_cells, sum(block.n_columns for block in blocks)), np.float32)

    def fill(section: Section) -> None:
        ones = np.ones_like(section.sizes)

        def write(columns: slice, tile: Tile) -> None:
            write_columns(tile, None, ones, out, section.rows, columns.start, columns.stop)

        list(map_tiles(write, blocks, section, n_jobs=n_jobs))

    list(tissue.map(fill, n_jobs=n_jobs, progress="Features"))
    return out


def wavelet_matrix(
    tissue: Tissue, blocks: Sequence[Block], scales: tuple[int, ...], n_jobs: int | None
) -> NDArray[np.float32]:
    """Return hyperedges x (bands x features)."""
    out = np.empty((tissue.n_cells, len(scales) * sum(block.n_columns for block in blocks)), np.float32)

    def fill(section: Section) -> None:
        walk = section.walk

        def write(columns: slice, tile: Tile) -> None:
            walk.write_wavelets(tile, scales, out, section.rows, columns)

        list(map_tiles(write, blocks, section, n_jobs=n_jobs))

    list(tissue.map(fill, n_jobs=n_jobs, progress="Wavelets"))
    return out
