"""The folders that Xenium, Visium, MERSCOPE and CosMx write."""

import logging
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryDirectory

import pandas as pd
from anndata import AnnData

from hgw._data import keys
from hgw._data.arguments import listing
from hgw.io._columns import find, fold, storable
from hgw.io._matrix import assemble, stack, thin
from hgw.io._stores import require_room_for_hdf5

MOST_UNZIPPED_BYTES = 20 * 2**30
_BLOCK_VALUES = 2**23
_VISIUM_COLUMNS = [
    "barcode",
    "in_tissue",
    "array_row",
    "array_col",
    "pxl_row_in_fullres",
    "pxl_col_in_fullres",
]
_log = logging.getLogger("hgw")


@dataclass(frozen=True)
class _Instrument:
    """How to recognise a folder. File names may have a prefix, as they do on GEO; earlier patterns win."""

    name: str
    counts: tuple[str, ...]
    cells: tuple[str, ...]
    read: Callable[[Path, Path], AnnData]


def read_folder(folder: Path) -> AnnData:
    """Read an instrument's output: counts, the table of cells and their coordinates, but no images."""
    for place in [folder, folder / "outs"]:
        files = [
            path for parent in (place, place / "spatial") if parent.is_dir() for path in parent.iterdir()
        ]
        if found := _recognise([path.as_posix() for path in files]):
            instrument, counts, cells = found
            return instrument.read(Path(counts), Path(cells))
    raise ValueError(f"The folder is no zarr store, and lacks {_expected()}.")


def read_archive(path: Path) -> AnnData:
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
            return instrument.read(counts, cells)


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


def _read_xenium(counts: Path, cells: Path) -> AnnData:
    return _join(_read_10x(counts), _read_cells(cells, ["cell_id"]), ["x_centroid", "y_centroid"], cells)


def _read_visium(counts: Path, cells: Path) -> AnnData:
    if cells.suffix.lower() == ".parquet":
        spots = _read_cells(cells, ["barcode"])
    else:  # Space Ranger has written a header since version 2
        spots = pd.read_csv(cells, names=_VISIUM_COLUMNS, dtype=str, index_col=0)
        spots = spots.drop(index="barcode", errors="ignore").apply(pd.to_numeric)
    return _join(_read_10x(counts), spots, ["pxl_col_in_fullres", "pxl_row_in_fullres"], cells)


def _read_merscope(counts: Path, cells: Path) -> AnnData:
    return _join(_read_counts(counts, None), _read_cells(cells, None), ["center_x", "center_y"], cells)


def _read_cosmx(counts: Path, cells: Path) -> AnnData:
    adata = _read_counts(counts, ["fov", "cell_ID"])
    # Cell 0 of each field of view collects the transcripts outside cells.
    is_cell = ~adata.obs_names.str.endswith("_0")
    is_gene = ~adata.var_names.str.match("negative|systemcontrol|falsecode", case=False)
    if not (is_cell.all() and is_gene.all()):
        adata = adata[is_cell, is_gene].copy()
    return _join(
        adata, _read_cells(cells, ["fov", "cell_ID"]), ["CenterX_global_px", "CenterY_global_px"], cells
    )


def _read_10x(path: Path) -> AnnData:
    """Read the genes, without control probes and codewords."""
    import scanpy as sc

    require_room_for_hdf5(path)
    return getattr(sc, "io", sc).read_10x_h5(path, gex_only=True)  # moved to `scanpy.io` in 1.13


def _id_columns(path: Path, ids: list[str] | None) -> tuple[list[str], int]:
    """Return the columns that identify a cell, by default MERSCOPE's, and how many columns there are."""
    header = list(pd.read_csv(path, nrows=0, skipinitialspace=True).columns)
    if 2 * sum(not name.startswith("Unnamed: ") for name in header) <= max(2, len(header)):
        raise ValueError(
            f"{path.name} is no longer as the instrument wrote it, with a header on the first line and "
            "commas between the columns. Use the original, or give the two tables with `cells`."
        )
    if ids is None:
        return ([name for name in header if fold(name) in ("entityid", "cell")] or header)[:1], len(header)
    return [header[find(path.name, name, header)] for name in ids], len(header)


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the empty rows and nameless, empty columns that a spreadsheet adds."""
    nameless = [name for name in table if name.startswith("Unnamed: ") and table[name].isna().all()]
    return table.drop(columns=nameless).dropna(how="all")


def _ids(table: pd.DataFrame, columns: list[str]) -> pd.Index:
    first, *others = (table[column].astype(str) for column in columns)
    return pd.Index(first.str.cat(others, sep="_") if others else first, dtype=object, name=None)


def _read_counts(path: Path, ids: list[str] | None) -> AnnData:
    """Read in blocks: squidpy's readers hold the whole table dense, which a full slide does not allow."""
    columns, width = _id_columns(path, ids)
    names, values = [], []
    with pd.read_csv(
        path,
        dtype=dict.fromkeys(columns, str),
        chunksize=_BLOCK_VALUES // width + 1,
        low_memory=False,
        skipinitialspace=True,
    ) as blocks:
        for block in map(_filled, blocks):
            names.append(_ids(block, columns))
            block = block.drop(columns=[*columns, "cell", "cell_id"], errors="ignore")
            broken = block.columns[block.isna().any()].union(block.select_dtypes(exclude="number").columns)
            if len(broken):
                raise ValueError(
                    f"{path.name} has values that are missing or no numbers under {listing(broken)}."
                )
            values.append(thin(block.to_numpy()))
    return assemble(stack(values), pd.DataFrame(index=names[0].append(names[1:])), block.columns, None)


def _read_cells(path: Path, ids: list[str] | None) -> pd.DataFrame:
    if path.suffix.lower() == ".parquet" and ids is not None:
        table, columns = pd.read_parquet(path), ids
        # Early versions of Xenium's software stored the ids as bytes.
        table[ids[0]] = [name.decode() if isinstance(name, bytes) else name for name in table[ids[0]]]
    else:
        columns = _id_columns(path, ids)[0]
        table = _filled(
            pd.read_csv(path, dtype=dict.fromkeys(columns, str), low_memory=False, skipinitialspace=True)
        )
    return table.set_axis(_ids(table, columns)).drop(columns=columns if len(columns) == 1 else [])


def _join(adata: AnnData, cells: pd.DataFrame, coordinates: list[str], source: Path) -> AnnData:
    """Give each row of the counts the row of `cells` that has its id."""
    axes = [cells.columns[find(source.name, name, list(cells.columns))] for name in coordinates]
    if cells.index.has_duplicates or adata.obs_names.has_duplicates:
        raise ValueError(
            f"Some ids of cells occur twice. A spreadsheet may have rounded those in {source.name}."
        )
    known = adata.obs_names.isin(cells.index)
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
    cells = cells.loc[adata.obs_names]
    if len(text := cells[axes].select_dtypes(exclude="number").columns):
        raise ValueError(f"{source.name} has values that are not plain numbers under {listing(text)}.")
    obs = cells.drop(columns=axes).dropna(axis=1, how="all")
    obs = obs.astype(dict.fromkeys(obs.select_dtypes(exclude=["number", "bool"]), "category"))
    adata.obs = obs.set_axis(storable(obs.columns), axis=1).rename_axis(None)
    adata.obsm[keys.SPATIAL] = cells[axes].to_numpy(float)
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
