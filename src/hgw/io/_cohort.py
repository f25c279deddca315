"""Several inputs as one cohort, and tables that add to what is known of its cells."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._data import keys
from hgw._data.inputs.arguments import listing
from hgw._data.inputs.expression import open_expression
from hgw._data.inputs.labels import read_labels
from hgw._data.inputs.space import LibraryKey, read_points, stacked_columns
from hgw._data.inputs.values import describe_values
from hgw._data.spatialdata.elements import read_annotation
from hgw._execution.memory import require_memory
from hgw.io._columns import find, fold

SECTION, INPUT = "section", "input"
_FORMATS = frozenset([".gz", ".zip", ".zarr", ".h5ad", ".csv", ".tsv", ".txt", ".tab"])
_log = logging.getLogger("hgw")


def name_inputs(paths: Sequence[Path]) -> list[str]:
    """Name each input after its file, with as many of its folders as it takes to tell it from the others."""
    wholes = [path.resolve() for path in paths]
    if twice := [path for path, count in Counter(wholes).items() if count > 1]:
        raise ValueError(f"`paths` has {listing(twice)} more than once.")
    parts = [_name_parts(path.absolute() if ".." not in path.parts else path.resolve()) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(one[-depth:]) for one in parts]
        if len(set(names)) == len(names):
            return names
    return [path.as_posix() for path in paths]


def _name_parts(path: Path) -> tuple[str, ...]:
    path = path.parent if path.name == "outs" else path
    while path.suffix.lower() in _FORMATS:
        path = path.with_suffix("")
    return path.parts


def find_sections(adata: AnnData, library_key: LibraryKey, *, is_one_slide: bool) -> str | None:
    """Return the column that splits one input into sections, if any does."""
    names = [str(name) for name in adata.obs]
    if library_key is not None:
        return names[find("library_key", library_key, names)] if library_key else None
    annotation = read_annotation(adata)
    if annotation is not None and len(annotation.regions.categories) > 1:
        return annotation.region_key
    if named := [name for name in names if fold(name) in (SECTION, "sectionid")]:
        return SECTION if SECTION in named else named[0]
    if is_one_slide or keys.SPATIAL not in adata.obsm:
        return None
    try:
        points = read_points(adata, keys.SPATIAL)
    except ValueError:  # for the steps that need coordinates to report; CHD needs none
        return None
    return next(iter(stacked_columns(adata.obs, points)), None)


def label_sections(inputs: Mapping[str, AnnData], columns: Sequence[str | None]) -> None:
    """Write `obs["section"]`, with no name shared by two inputs, and with several also `obs["input"]`."""
    own = {
        name: _constant(name, adata)
        if column is None
        else read_labels(adata, column, "library_key", allow_missing=True)
        for (name, adata), column in zip(inputs.items(), columns, strict=True)
    }
    shared = (
        max(Counter(name for labels in own.values() for name in labels.categories).values(), default=0) > 1
    )
    for (name, adata), column in zip(inputs.items(), columns, strict=True):
        if column not in (None, SECTION):
            _log.info("%s: took the sections from %r.", name, column)
        renamed = shared and column is not None
        if renamed or column != SECTION or len(inputs) > 1:
            labels = (
                own[name].rename_categories([f"{name}: {one}" for one in own[name].categories])
                if renamed
                else own[name]
            )
            _put(adata, SECTION, labels)
        if len(inputs) > 1:
            _put(adata, INPUT, _constant(name, adata))


def _constant(name: str, adata: AnnData) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), pd.Index([name], dtype=object))


def _put(adata: AnnData, column: str, labels: pd.Categorical) -> None:
    """Write a column, keeping any other values that it held under a longer name."""
    if column not in adata.obs and (alike := [name for name in adata.obs if fold(name) == column]):
        adata.obs = adata.obs.rename(columns={alike[0]: column})
    if column in adata.obs and not _agree(adata.obs[column], labels):
        kept = column
        while kept in adata.obs:
            kept += "_original"
        adata.obs[kept] = adata.obs[column]
        adata.uns.pop(f"{column}_colors", None)
    adata.obs[column] = labels


def _agree(column: pd.Series, values: object) -> bool:
    return np.array_equal(np.asarray(column).astype(str), np.asarray(values).astype(str))


def respell(inputs: Sequence[AnnData], *, genes: bool) -> None:
    """Spell the columns, and if asked the genes, of later inputs as earlier ones do, up to letter case."""
    for attribute, key in [("obs", fold), *([("var", str.casefold)] if genes else [])]:
        spellings: dict[str, str] = {}
        for adata in inputs:
            names = list(adata.obs.columns if attribute == "obs" else adata.var_names)
            counts = Counter(map(key, names))
            names = [
                spellings.setdefault(key(name), name) if counts[key(name)] == 1 else name for name in names
            ]
            if attribute == "obs":
                adata.obs.columns = names
            else:
                adata.var_names = names


def concatenate(inputs: Mapping[str, AnnData]) -> AnnData:
    """Return the cells of all inputs, with the genes that they share and all their columns."""
    _check_alike(inputs)
    parts = list(inputs.values())
    size = sum(
        part.X.data.nbytes * (2 if hasattr(part.X, "indices") else 1) for part in parts if part.X is not None
    )
    require_memory(size, what="Joining the inputs", way_out="Read fewer of them.")
    cohort = ad.concat(parts, join="inner", merge="same")
    genes = pd.Index(np.concatenate([part.var_names for part in parts])).unique()
    if len(lost := genes.difference(cohort.var_names, sort=False)):
        if cohort.n_vars == 0:
            raise ValueError(f"The inputs {listing(inputs)} have no gene in common.")
        _log.warning("Left out %s genes that not all inputs have: %s.", f"{len(lost):,}", listing(lost))
    names = dict.fromkeys(name for part in parts for name in part.obs)
    index = cohort.obs_names
    if index.has_duplicates:
        index = pd.Index([f"{name}: {cell}" for name, part in inputs.items() for cell in part.obs_names])
    cohort.obs = pd.DataFrame({name: _joined_column(parts, name) for name in names}, index=index.rename(None))
    return cohort


def _joined_column(parts: Sequence[AnnData], name: str) -> object:
    columns = [part.obs[name] for part in parts if name in part.obs]
    if all(pd.api.types.is_numeric_dtype(column) for column in columns):
        if len(columns) == len(parts):
            return pd.concat(columns).array
        return np.concatenate(
            [
                part.obs[name].astype(float) if name in part.obs else np.full(part.n_obs, np.nan)
                for part in parts
            ]
        )
    labels = [
        pd.Categorical(part.obs[name] if name in part.obs else np.full(part.n_obs, None)) for part in parts
    ]
    labels = [one.rename_categories(one.categories.astype(str).astype(object)) for one in labels]
    joined = pd.api.types.union_categoricals(labels, ignore_order=True)
    orders = [
        one.categories for one in labels if one.ordered and len(one.categories) == len(joined.categories)
    ]
    return joined.reorder_categories(orders[0], ordered=True) if orders else joined


def _check_alike(inputs: Mapping[str, AnnData]) -> None:
    widths = {
        name: adata.obsm[keys.SPATIAL].shape[1] if keys.SPATIAL in adata.obsm else 0
        for name, adata in inputs.items()
    }
    if len(set(widths.values())) > 1:
        counts = ", ".join(f"{name!r} has {width}" for name, width in widths.items())
        raise ValueError(f"The inputs differ in their number of coordinates: {counts}.")
    expressions = {name: open_expression(adata) for name, adata in inputs.items()}
    unlogged = {name: describe_values(one).is_linear for name, one in expressions.items() if one is not None}
    if len(set(unlogged.values())) > 1:
        raw, logged = ([name for name in unlogged if unlogged[name] is flag] for flag in (True, False))
        raise ValueError(
            f"{listing(raw)} seem to hold counts and {listing(logged)} logged or scaled values, so niches "
            "would follow the inputs. Give all in one form."
        )


def add_cells(adata: AnnData, sheet: AnnData) -> None:
    """Add the coordinates and columns of a second table of the same cells, by id or else by position."""
    if sheet.obs_names.name is not None and adata.obs_names.name is not None:
        if sheet.obs_names.has_duplicates or adata.obs_names.has_duplicates:
            raise ValueError("Some ids of cells occur twice, so the rows cannot be matched.")
        rows = sheet.obs_names.get_indexer(adata.obs_names)
        if (rows < 0).any():
            raise ValueError(
                f"It lacks {(rows < 0).sum():,} cells, such as {listing(adata.obs_names[rows < 0], 3)}."
            )
    elif sheet.n_obs != adata.n_obs:
        raise ValueError(
            f"Without ids it needs a row for each of the {adata.n_obs:,} cells, but has {sheet.n_obs:,}."
        )
    else:
        rows = np.arange(adata.n_obs)
        _log.warning("Matched the second table to the cells by the order of the rows, for lack of ids.")
    _add_columns(adata, sheet.obs, rows)
    if keys.SPATIAL in sheet.obsm:
        adata.obsm[keys.SPATIAL] = sheet.obsm[keys.SPATIAL][rows]


def add_samples(adata: AnnData, sheet: pd.DataFrame) -> None:
    """Add the columns of a table with a row for each donor, section or input."""
    unique = [name for name in sheet if sheet[name].is_unique]
    pairs = [(key, column) for key in unique for column in adata.obs if fold(column) == fold(key)]
    pairs += [(key, column) for key in unique for column in (SECTION, INPUT) if column in adata.obs]
    gaps = []
    for key, column in pairs:
        labels = read_labels(adata, column, "samples", allow_missing=True)
        rows = pd.Index(np.asarray(sheet[key]).astype(str)).get_indexer(labels.categories)
        if (rows >= 0).all() and len(rows):
            known = key in adata.obs or fold(key) == fold(column)
            _add_columns(adata, sheet.drop(columns=key if known else []), np.append(rows, -1)[labels.codes])
            return
        gaps.append(((rows >= 0).sum(), column, labels.categories[rows < 0]))
    if not gaps:
        raise ValueError("No column has a different value in each row, to say which sample the row is about.")
    _, column, missing = max(gaps, key=lambda gap: gap[0])
    raise ValueError(
        f"It needs one row for each value of {column!r}, or of a column that it shares with the cells, and "
        f"has none for {listing(missing)}."
    )


def _add_columns(adata: AnnData, table: pd.DataFrame, rows: np.ndarray) -> None:
    for name, column in table.items():
        held = column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
        values = pd.api.extensions.take(held, rows, allow_fill=True)
        if name in adata.obs and not _agree(adata.obs[name], values):
            raise ValueError(
                f"The cells already have a column {name!r}, with other values. Rename one of the two."
            )
        adata.obs[name] = values.remove_unused_categories() if isinstance(values, pd.Categorical) else values
