"""Wavelet coefficients written to a zarr array without ever being held.

Sections are computed independently, but a chunk of the array may hold rows of several, and two tasks must never
write one chunk. So each section first leaves its tiles in scratch files, and then each chunk collects its rows.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from hgw._execution.pool import portable_results, spans
from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.field import Field
from hgw._hypergraph.sections import Section
from hgw._hypergraph.tiles import Tile

_VALUES_A_TASK = 2**24


def stream_wavelets(
    field: Field, scales: tuple[int, ...], path: Path, attributes: dict[str, Any], n_jobs: int | None
) -> None:
    """Write hyperedges x (bands x features) to `path`, where it appears whole or not at all."""
    n_cells, n_features, n_bands = field.tissue.n_cells, field.n_columns, len(scales)
    with _replacing(path) as (scratch, target):

        def stage(blocks: list[Block], section: Section) -> list[slice]:
            walk, ranks = section.walk, np.argsort(np.argsort(section.rows))

            def save(columns: slice, tile: Tile) -> slice:
                width = columns.stop - columns.start
                bands = np.empty((len(tile), n_bands * width), np.float32)
                walk.write_wavelets(tile, scales, bands, ranks, slice(0, width))
                np.save(scratch / f"{section.index}-{columns.start}.npy", bands)
                return columns

            return list(map_tiles(save, blocks, section, n_jobs=n_jobs))

        *_, tiles = (tiles for _, tiles in field.map(stage, n_jobs=n_jobs, progress="Wavelets"))
        step = min(n_cells, 1 + _VALUES_A_TASK // (n_bands * n_features))
        zarr.create_array(
            target,
            shape=(n_cells, n_bands * n_features),
            chunks=(step, n_features),
            dtype=np.float32,
            compressors=None,  # coefficients hardly compress
            attributes=attributes,
        )

        def pack(rows: slice) -> tuple[slice, list[tuple[int, slice, NDArray[np.intp]]]]:
            ends = [slice(*np.searchsorted(cells, [rows.start, rows.stop])) for cells in field.tissue.cells]
            return rows, [
                (i, run, field.tissue.cells[i][run]) for i, run in enumerate(ends) if run.stop > run.start
            ]

        def assemble(packed: tuple[slice, list[tuple[int, slice, NDArray[np.intp]]]]) -> None:
            rows, parts = packed
            chunk = np.empty((rows.stop - rows.start, n_bands, n_features), np.float32)
            for index, run, cells in parts:
                for columns in tiles:
                    staged = np.load(scratch / f"{index}-{columns.start}.npy", mmap_mode="r")[run]
                    chunk[cells - rows.start, :, columns] = staged.reshape(len(cells), n_bands, -1)
            zarr.open_array(target, mode="r+")[rows] = chunk.reshape(len(chunk), -1)

        chunks = spans(n_cells, step)
        list(portable_results(assemble, pack, chunks, reads=field.on_disk, n_jobs=n_jobs, progress="Writing"))


@contextmanager
def _replacing(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a scratch folder beside `path`, and a place in it that is moved to `path` if all goes well."""
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}-", dir=path.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        yield scratch, new
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)
