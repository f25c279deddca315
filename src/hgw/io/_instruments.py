"""The folders that Xenium, Visium, MERSCOPE and CosMx write."""

import logging
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._data import keys
from hgw._data.inputs.arguments import listing
from hgw.io._columns import find, storable
from hgw.io._errors import naming
from hgw.io._matrix import assemble
from hgw.io._stores import require_room_for_hdf5
from hgw.io._table import TableOptions, read_sheet, read_table

MOST_UNZIPPED_BYTES = 20 * 2**30
_VISIUM_COLUMNS = (
    "barcode",
    "in_tissue",
    "array_row",
    "array_col",
    "pxl_row_in_fullres",
    "pxl_col_in_fullres",
)
_COSMX_IDS = ("fov", "cell_ID")
_log = logging.getLogger("hgw")


@dataclass(frozen=True)
class _Instrument:
    """How to recognise a folder. File names may have a prefix, as they do on GEO; earlier patterns win."""

    name: str
    counts: tuple[str, ...]
    cells: tuple[str, ...]
    read: Callable[[Path, Path, TableOptions], AnnData]


def read_folder(folder: Path, options: TableOptions) -> AnnData:
    """Read an instrument's output: counts, the table of cells and their coordinates, but no images."""
    for place in [folder, folder / "outs"]:
        files = [
            path for parent in (place, place / "spatial") if parent.is_dir() for path in parent.iterdir()
        ]
        if found := _recognise([path.as_posix() for path in files]):
            instrument, counts, cells = found
            return instrument.read(Path(counts), Path(cells), options)
    raise ValueError(f"The folder is no zarr store, and lacks {_expected()}.")


def read_archive(path: Path, options: TableOptions) -> AnnData:
    """Read an instrument's output from a zip file, unpacking only the two files that are needed."""
    with zipfile.ZipFile(path) as archive:
        found = _recognise(archive.namelist())
        if found is None:
            raise ValueError(f"The archive lacks {_expected()}.")
        instrument, *members = found
        if (size := sum(archive.getinfo(name).file_size for name in members)) > MOST_UNZIPPED_BYTES:
            raise ValueError(
                f"It unpacks to {size / 2**30:,.0f} GiB, and the limit is {MOST_UNZIPPED_BYTES // 2**30} "
                "GiB. Unzip it, and give the folder."
            )
        with _unpacked(archive, members) as (counts, cells):
            return instrument.read(counts, cells, options)


@contextmanager
def _unpacked(archive: zipfile.ZipFile, members: list[str]) -> Iterator[list[Path]]:
    with TemporaryDirectory(prefix="hgw-") as folder:
        paths = [Path(folder) / PurePosixPath(name.replace("\\", "/")).name for name in members]
        for name, path in zip(members, paths, strict=True):
            with archive.open(name) as source, path.open("wb") as target:
                copyfileobj(source, target)
        yield paths


def _recognise(paths: Sequence[str]) -> tuple[_Instrument, str, str] | None:
    def matching(patterns: tuple[str, ...]) -> list[str]:
        names = {path: PurePosixPath(path).name.lower() for path in sorted(paths)}
        groups = (
            [path for path, name in names.items() if fnmatch(name, pattern) and not name.startswith(".")]
            for pattern in patterns
        )
        return next(filter(None, groups), [])

    for instrument in _INSTRUMENTS:
        counts, cells = matching(instrument.counts), matching(instrument.cells)
        if len(counts) > 1:
            raise ValueError(
                f"There are several {instrument.name} runs: {listing(counts)}. Give each a folder."
            )
        if counts and len(cells) != 1:
            raise ValueError(
                f"{instrument.name} output needs one file named {' or '.join(instrument.cells)} with the "
                f"positions of the cells, and there are {len(cells)}."
            )
        if counts:
            return instrument, counts[0], cells[0]
    return None


def _expected() -> str:
    return "any of " + ", ".join(f"{one.counts[0]} ({one.name})" for one in _INSTRUMENTS)


def _read_xenium(counts: Path, cells: Path, options: TableOptions) -> AnnData:
    options = replace(options, coordinates=["x_centroid", "y_centroid"])
    return _join(_read_10x(counts), _read_cells(cells, options), cells)


def _read_visium(counts: Path, cells: Path, options: TableOptions) -> AnnData:
    options = replace(options, coordinates=["pxl_col_in_fullres", "pxl_row_in_fullres"])
    # Space Ranger wrote no header before version 2.
    return _join(_read_10x(counts), _read_cells(cells, options, _VISIUM_COLUMNS), cells)


def _read_merscope(counts: Path, cells: Path, options: TableOptions) -> AnnData:
    positions = _read_cells(cells, replace(options, coordinates=["center_x", "center_y"]))
    return _join(_read_counts(counts, options), positions, cells)


def _read_cosmx(counts: Path, cells: Path, options: TableOptions) -> AnnData:
    options = replace(options, annotations=_COSMX_IDS)
    positions = _read_cells(cells, replace(options, coordinates=["CenterX_global_px", "CenterY_global_px"]))
    adata = _read_counts(counts, options)
    for table, path in [(adata, counts), (positions, cells)]:
        _name_by_field(table, path)
    # Cell 0 of each field of view collects the transcripts outside cells.
    is_cell = ~adata.obs_names.str.endswith("_0")
    is_gene = ~adata.var_names.str.match("negative|systemcontrol|falsecode", case=False)
    if not (is_cell.all() and is_gene.all()):
        adata = adata[is_cell, is_gene].copy()
    return _join(adata, positions, cells)


def _name_by_field(table: AnnData, source: Path) -> None:
    """Name CosMx's cells, which are numbered anew in each field of view. Any other id becomes a column."""
    obs = table.obs.reset_index(drop=table.obs_names.name is None, names="id")
    field, cell = (obs.iloc[:, find(source.name, name, list(obs))].astype(str) for name in _COSMX_IDS)
    table.obs = obs.set_axis(pd.Index(field + "_" + cell, dtype=object))


def _read_10x(path: Path) -> AnnData:
    """Read the genes, without control probes and codewords."""
    import scanpy as sc

    require_room_for_hdf5(path)
    return getattr(sc, "io", sc).read_10x_h5(path, gex_only=True)  # moved to `scanpy.io` in 1.13


def _read_counts(path: Path, options: TableOptions) -> AnnData:
    """Read in blocks: squidpy's readers hold the whole table dense, which a full slide does not allow."""
    with naming(path.name):
        return read_table(path, replace(options, genes_as_rows=False))


def _read_cells(path: Path, options: TableOptions, bare: Sequence[str] = ()) -> AnnData:
    with naming(path.name):
        if path.suffix.lower() != ".parquet":
            return read_sheet(path, options, of_cells=True, bare=bare)
        table = pd.read_parquet(path)
        axes = [table.columns[find("coordinates", name, list(table))] for name in options.coordinates]
    # The ids come first. Early versions of Xenium's software stored them as bytes.
    table.index = [name.decode() if isinstance(name, bytes) else name for name in table.pop(table.columns[0])]
    obs = table.drop(columns=axes)
    obs = obs.astype(dict.fromkeys(obs.select_dtypes(exclude=["number", "bool"]), "category"))
    obs.columns = storable(obs.columns)
    return assemble(np.empty((len(obs), 0), np.float32), obs, [], table[axes].to_numpy(float))


def _join(adata: AnnData, cells: AnnData, source: Path) -> AnnData:
    """Give each row of the counts the row of `cells` that has its id."""
    if cells.obs_names.has_duplicates or adata.obs_names.has_duplicates:
        raise ValueError(
            f"Some ids of cells occur twice. A spreadsheet may have rounded those in {source.name}."
        )
    rows = cells.obs_names.get_indexer(adata.obs_names)
    known = rows >= 0
    if 2 * known.sum() <= len(known):
        missing = listing(adata.obs_names[~known], most=3)
        raise ValueError(
            f"Most cells with counts are not in {source.name}, such as {missing}. Is it of this run?"
        )
    if not known.all():
        _log.warning(
            "Left out %s cells that have counts but are not in %s.", f"{(~known).sum():,}", source.name
        )
        adata = adata[known].copy()
    adata.obs = cells.obs.iloc[rows[known]].rename_axis(None)
    adata.obsm[keys.SPATIAL] = cells.obsm[keys.SPATIAL][rows[known]]
    return adata


_INSTRUMENTS = (
    _Instrument(
        "Xenium",
        ("*cell_feature_matrix.h5",),
        ("*cells.parquet", "*cells.csv.gz", "*cells.csv"),
        _read_xenium,
    ),
    _Instrument(
        "Visium",
        ("*filtered_feature_bc_matrix.h5",),
        ("*tissue_positions.parquet", "*tissue_positions.csv*", "*tissue_positions_list.csv*"),
        _read_visium,
    ),
    _Instrument(
        "MERSCOPE",
        ("*cell_by_gene*.csv", "*cell_by_gene*.csv.gz"),
        ("*cell_metadata*.csv", "*cell_metadata*.csv.gz"),
        _read_merscope,
    ),
    _Instrument(
        "CosMx",
        ("*exprmat_file.csv", "*exprmat_file.csv.gz"),
        ("*metadata_file.csv", "*metadata_file.csv.gz"),
        _read_cosmx,
    ),
)
