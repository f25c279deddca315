"""One call for every kind of input."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from hgw._data.inputs.arguments import as_list, check_choice, check_key
from hgw._data.inputs.space import LibraryKey
from hgw.io import _cohort as cohorts
from hgw.io._columns import matches
from hgw.io._errors import naming
from hgw.io._instruments import read_archive, read_folder
from hgw.io._stores import is_zarr, place_cells, read_h5ad, read_zarr
from hgw.io._table import TableOptions, read_sheet, read_table

PathLike = str | os.PathLike[str]
MOST_TABLE_BYTES = 4 * 2**30
_TABLES = (".csv", ".tsv", ".txt", ".tab")


def read(
    paths: PathLike | Sequence[PathLike],
    *,
    library_key: LibraryKey = None,
    samples: PathLike | None = None,
    table_key: str | None = None,
    coordinate_system: str | None = None,
    coordinates: str | Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    annotations: str | Sequence[str] | None = None,
    genes_as_rows: bool | None = None,
    cells: PathLike | None = None,
    sep: str | None = None,
    decimal: str | None = None,
) -> AnnData:
    r"""Read one input, or several as one cohort. Nothing is written to them, and no pickle is read.

    Parameters
    ----------
    paths
        Any of: an h5ad file; a zarr store of an AnnData or a SpatialData; the folder, or its zip file, from
        Xenium, Visium, MERSCOPE or CosMx; a CSV or TSV table of cells, gzipped or not, of at most 4 GiB.
        Several keep the genes that all have.
    library_key
        The column that names the sections within each input, or `False` if each is one piece of tissue. By
        default the regions of a SpatialData, a column called `section`, or else a column such as `sample`
        whose groups overlap in space.
    samples
        A table with a row for each input, section or donor, whose columns are added to `obs`.
    table_key
        The table of a SpatialData that has several.
    coordinate_system
        For a SpatialData, the system in which to take the centroids of the table's elements. By default the
        table's own coordinates are used where it has them.
    coordinates
        The columns of x, y and any z, or a key of `obsm`. By default `obsm["spatial"]`, or else columns with
        usual names, such as `x_centroid`.
    genes
        For a table, columns that are genes whatever their names. So are all other columns of numbers, except
        `annotations` and those with usual names such as `area` or `cluster`.
    annotations
        For a table, columns that are not genes although they may hold numbers.
    genes_as_rows
        Whether a table has a row for each gene and a column for each cell.
    cells
        For one table, a second with the coordinates and annotations of its cells. Rows are matched by id
        where both have ids, and else by their order.
    sep
        The separator of tables; by default detected.
    decimal
        The decimal mark of tables, `"."` or `","`; any other mark then separates thousands. It is needed only
        where the numbers leave it unclear.

    Returns
    -------
    An AnnData in memory, with unique names of cells and genes, `obs["section"]`, any coordinates in
    `obsm["spatial"]`, and for several inputs `obs["input"]`. Where one of those columns held other values,
    they are kept in `obs["section_original"]` or `obs["input_original"]`.

    Examples
    --------
    >>> import hgw, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "cortex.csv")
    ...     _ = path.write_text("X;Y;Cell type;Gad1\n0,5;2;L2/3 IT;0\n1,5;3;Pvalb;7\n")
    ...     adata = hgw.io.read(path)
    >>> adata.obsm["spatial"].tolist(), list(adata.var_names), list(adata.obs)
    ([[0.5, 2.0], [1.5, 3.0]], ['Gad1'], ['Cell type', 'section'])
    """
    given = [Path(path) for path in as_list(paths)]
    if not given:
        raise ValueError("`paths` must name at least one input.")
    if decimal is not None:
        check_choice("decimal", decimal, [".", ","])
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise ValueError(f"`sep` must be one character, such as ';', not {sep!r}.")
    if coordinates is not None and len(as_list(coordinates)) not in (1, 2, 3):
        raise ValueError(f"`coordinates` must name two or three columns, not {coordinates!r}.")
    kinds = [_kind(path) for path in given]
    sheets = {name: Path(path) for name, path in [("cells", cells), ("samples", samples)] if path is not None}
    for argument, path in sheets.items():
        if _kind(path) != "table":
            raise ValueError(f"`{argument}` must be a CSV or TSV table, and {path} is not.")
    if cells is not None and kinds != ["table"]:
        raise ValueError("`cells` goes with one input that is a table.")
    for argument, value, kind, what in [
        ("genes_as_rows", genes_as_rows, "table", "a CSV or TSV table"),
        ("table_key", table_key, "zarr", "a SpatialData"),
        ("coordinate_system", coordinate_system, "zarr", "a SpatialData"),
    ]:
        if value is not None and kind not in kinds:
            raise ValueError(f"`{argument}` is for {what}, and no input is one.")
    labels = [*as_list(annotations), *([library_key] if library_key else [])]
    options = TableOptions(as_list(coordinates), as_list(genes), labels, genes_as_rows, sep, decimal)

    inputs, section_columns = {}, []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")  # they are made so here
        for name, path, kind in zip(cohorts.name_inputs(given), given, kinds, strict=True):
            with naming(path):
                adata = _read_one(
                    path, kind, options, table_key, coordinate_system, has_cells=cells is not None
                )
            if cells is not None:
                with naming(sheets["cells"]):
                    cohorts.add_cells(adata, read_sheet(sheets["cells"], options, of_cells=True))
            _make_names_unique(adata)
            inputs[name] = adata
        cohorts.respell(
            [adata for adata, kind in zip(inputs.values(), kinds, strict=True) if kind == "table"], genes=True
        )
        cohorts.respell(list(inputs.values()), genes=False)
        for path, kind, adata in zip(given, kinds, inputs.values(), strict=True):
            with naming(path):
                section_columns.append(
                    cohorts.find_sections(adata, library_key, is_one_slide=kind in ("folder", "zip"))
                )
        cohorts.label_sections(inputs, section_columns)
        adata = cohorts.concatenate(inputs) if len(inputs) > 1 else adata
    if samples is not None:
        with naming(sheets["samples"]):
            cohorts.add_samples(adata, read_sheet(sheets["samples"], options, of_cells=False).obs)
    if "table" in kinds and not genes_as_rows:  # a misspelt column would have been taken for a gene
        names = [*adata.obs.columns, str(adata.obs_names.name)]
        for name in as_list(annotations):
            if not matches(name, names):
                check_key("annotations", name, adata.obs.columns, "the annotations")
    return adata


def _kind(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        return "zarr" if is_zarr(path) else "folder"
    name = path.name.lower()
    if name.removesuffix(".gz").endswith(_TABLES):
        if (size := path.stat().st_size) > MOST_TABLE_BYTES:
            raise ValueError(
                f"{path} has {size / 2**30:,.1f} GiB, and the limit for a table is "
                f"{MOST_TABLE_BYTES // 2**30} GiB. Split it by section, or save it as h5ad."
            )
        return "table"
    if name.endswith((".h5ad", ".zip")):
        return name.rpartition(".")[2]
    raise ValueError(
        f"{path} is not a format that hgw reads. Give an .h5ad file, a zarr store, a .csv, .tsv or .txt "
        "table, or the folder or .zip file from Xenium, Visium, MERSCOPE or CosMx."
    )


def _read_one(
    path: Path,
    kind: str,
    options: TableOptions,
    table_key: str | None,
    coordinate_system: str | None,
    *,
    has_cells: bool,
) -> AnnData:
    if kind == "table":
        adata = read_table(path, replace(options, coordinates=()) if has_cells else options)
    elif kind == "zarr":
        adata = read_zarr(path, table_key, coordinate_system)
    elif kind == "h5ad":
        adata = read_h5ad(path)
    else:
        marks = TableOptions(sep=options.sep, decimal=options.decimal)
        adata = (read_archive if kind == "zip" else read_folder)(path, marks)
    if adata.n_obs == 0:
        raise ValueError("It has no cells.")
    if kind != "table":
        place_cells(adata, options.coordinates)
    return adata


def _make_names_unique(adata: AnnData) -> None:
    # An index that shares its name with a column, but not its values, cannot be saved.
    for axis, frame in [("obs_names", adata.obs), ("var_names", adata.var)]:
        if frame.index.has_duplicates or frame.index.name in frame:
            setattr(adata, axis, make_index_unique(pd.Index(frame.index, dtype=object).rename(None)))
