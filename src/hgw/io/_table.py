"""CSV and TSV tables of cells."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data import keys
from hgw._data.inputs.arguments import listing
from hgw.io import _columns as columns
from hgw.io._matrix import assemble, stack, thin
from hgw.io._rows import Block, find_separator, read_rows
from hgw.io._values import MISSING, NumberReader, as_annotation, clean, looks_numeric, mostly_numeric

_log = logging.getLogger("hgw")
_SUMMARIES = frozenset(["total", "totals", "grandtotal", "sum", "mean", "average"])
_GENE_HEADINGS = frozenset(["gene", "genes", "geneid", "genename", "symbol", "genesymbol"])
_ROWS_TO_JUDGE = 200


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `read` that say how a table is laid out."""

    coordinates: Sequence[str] = ()
    genes: Sequence[str] = ()
    annotations: Sequence[str] = ()
    genes_as_rows: bool | None = None
    sep: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class _Roles:
    """The positions of the columns of each kind."""

    ids: int | None
    coordinates: list[int]
    genes: list[int]
    annotations: list[int]


def read_table(path: Path, options: TableOptions) -> AnnData:
    """Read a table with a row for each cell, or for each gene."""
    sep = options.sep or find_separator(path)
    options, (header, blocks) = replace(options, sep=sep), read_rows(path, sep)
    names = _names(header)
    if options.genes_as_rows:
        return _read_genes(names, blocks, options)
    if _holds_values(names):
        raise ValueError(
            f"The table has no header: line {header.lines[0]} holds numbers. Add the names of the columns, "
            "or pass `genes_as_rows=True` if those are the ids of cells."
        )
    first = _first(blocks)
    roles = _assign_roles(names, first, options, has_genes=True)
    adata = _collect(names, chain([first], blocks), roles, options)
    if options.genes_as_rows is None and keys.SPATIAL not in adata.obsm:
        is_wide = adata.n_vars > adata.n_obs and adata.obs.columns.empty
        if columns.fold(names[0]) in _GENE_HEADINGS or (is_wide and columns.fold(names[0]) == ""):
            raise ValueError(
                f"The {adata.n_obs:,} rows could be genes, and the {adata.n_vars:,} columns cells. Say which "
                "with `genes_as_rows=True` or `genes_as_rows=False`."
            )
    found = {
        "coordinates": [names[place] for place in roles.coordinates],
        "annotations": list(adata.obs.columns),
        "genes": list(adata.var_names),
    }
    _log.info("%s: %s.", path.name, "; ".join(f"{kind} {listing(own)}" for kind, own in found.items() if own))
    return adata


def read_sheet(path: Path, options: TableOptions, *, of_cells: bool, bare: Sequence[str] = ()) -> AnnData:
    """Read a table without genes, about cells or samples.

    One about cells may lack its header, if it holds only coordinates or has the columns `bare`.
    """
    sep = options.sep or find_separator(path)
    options, (header, blocks) = replace(options, sep=sep), read_rows(path, sep)
    names = _names(header)
    if of_cells and len(names) in (2, 3) and all(map(looks_numeric, names)):
        names, blocks = list("xyz"[: len(names)]), chain([header], blocks)
    elif bare and mostly_numeric(names):
        names, blocks = [*bare, *[""] * len(names)][: len(names)], chain([header], blocks)
    first = _first(blocks)
    roles = _Roles(None, [], [], list(range(len(names))))
    if of_cells:
        roles = _assign_roles(names, first, replace(options, genes=()), has_genes=False)
    return _collect(names, chain([first], blocks), roles, options)


def _names(header: Block) -> list[str]:
    return [clean(name) for name in header.text[0]]


def _holds_values(names: list[str]) -> bool:
    """Tell a row of values from a header. Genes may be numbered, but then differ and are whole."""
    numbers = [name for name in names if looks_numeric(name)]
    if len(numbers) < 2 or columns.find_coordinates(names, []):
        return False
    are_ids = len(set(numbers)) == len(numbers) and all(map(str.isdigit, numbers))
    return not are_ids or columns.fold(names[0]) not in {"", *columns.IDS}


def _first(blocks: Iterator[Block]) -> Block:
    first = next(blocks, None)
    if first is None:
        raise ValueError("The table has a header but no rows.")
    return first


def _assign_roles(names: list[str], first: Block, options: TableOptions, *, has_genes: bool) -> _Roles:
    genes = [columns.find("genes", name, names) for name in dict.fromkeys(options.genes)]
    folded = [columns.fold(name) for name in names]
    asked = [place for name in options.annotations for place in columns.matches(name, names)]
    if len(options.coordinates) == 1:
        raise ValueError(
            f"`coordinates` must name two or three columns, not {options.coordinates[0]!r} alone."
        )
    coordinates = [columns.find("coordinates", name, names) for name in options.coordinates]
    coordinates = coordinates or columns.find_coordinates(names, genes + asked)
    taken = {*genes, *asked, *coordinates}
    free = [place for place in range(len(names)) if place not in taken]
    sample = first.text[:: 1 + len(first.text) // _ROWS_TO_JUDGE]
    unnamed = [place for place in free if folded[place] in columns.ROW_NUMBERS]
    named_ids = [place for name in columns.IDS for place in free if folded[place] == name]
    row_names = [place for place in unnamed if not mostly_numeric(sample[:, place]) and all(sample[:, place])]
    ids = next(iter(named_ids + row_names), None)
    if has_genes:
        known = columns.LABELS | columns.MEASURES | columns.ROW_NUMBERS | set(columns.IDS)
        genes += [
            place
            for place in free
            if folded[place] not in known
            and not (coordinates and columns.is_coordinate(names[place]))
            and mostly_numeric(sample[:, place])
        ]
    # A column without a name that only counts the rows says nothing.
    counters = [place for place in unnamed if _counts_rows(first.text[:, place])]
    if ids is None and 0 in unnamed:
        ids = 0
    used = {ids, *coordinates, *genes, *counters}
    return _Roles(
        ids, coordinates, sorted(set(genes)), [place for place in range(len(names)) if place not in used]
    )


def _counts_rows(texts: NDArray[np.object_]) -> bool:
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
    return bool(numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all())


def _collect(names: list[str], blocks: Iterator[Block], roles: _Roles, options: TableOptions) -> AnnData:
    reader, numeric = NumberReader(options.decimal, options.sep), roles.coordinates + roles.genes
    n_axes, numeric_names = len(roles.coordinates), [names[place] for place in numeric]
    points, values, sums = [], [], np.zeros(len(roles.genes))
    ids: list[str] = []
    texts: dict[int, list[pa.Array]] = {place: [] for place in roles.annotations}
    for block in blocks:
        _refuse_summaries(block, [place for place in (roles.ids, *roles.annotations) if place is not None])
        numbers = reader.read(block.text[:, numeric], block.lines, numeric_names)
        points.append(numbers[:, :n_axes].copy())
        values.append(thin(numbers[:, n_axes:]))
        sums += numbers[:, n_axes:].sum(axis=0)
        if roles.ids is not None:
            ids += map(clean, block.text[:, roles.ids])
        for place, parts in texts.items():
            parts.append(pa.array(block.text[:, place], pa.large_string()))
    reader.finish()
    _refuse_sums(sums, numbers[-1, n_axes:], sum(map(len, points)), block)
    annotations = {
        place: as_annotation(
            pa.concat_arrays(parts), names[place], options.decimal, is_label=_is_label(names[place])
        )
        for place, parts in texts.items()
    }
    empty = [place for place, column in annotations.items() if pd.isna(column).all()]
    if named := [names[place] for place in empty if names[place]]:
        _log.info("Left out columns without values: %s.", listing(named))
    annotations = {place: column for place, column in annotations.items() if place not in empty}
    obs = pd.DataFrame(
        dict(zip(columns.storable(names[place] for place in annotations), annotations.values(), strict=True)),
        index=pd.RangeIndex(sum(map(len, points))),
    )
    if roles.ids is not None:
        obs.index = pd.Index(ids, dtype=object, name=(columns.storable([names[roles.ids]])[0]))
    return assemble(stack(values), obs, numeric_names[n_axes:], np.concatenate(points) if n_axes else None)


def _is_label(name: str) -> bool:
    return columns.fold(name) in columns.LABELS or columns.fold(name) in columns.IDS


def _refuse_summaries(block: Block, places: list[int]) -> None:
    """Refuse a row of totals at the end, whose other labels are blank; a cell type may be called Total."""
    labels = [text.strip() for text in block.text[-1, places] if text.strip() not in MISSING]
    if (
        len(labels) == 1
        and columns.fold(labels[0]) in _SUMMARIES
        and (block.text[:-1, places] != labels[0]).all()
    ):
        raise ValueError(
            f"Line {block.lines[-1]:,} is a row of totals ({labels[0]!r}), not a cell. Delete it."
        )


def _refuse_sums(sums: NDArray[np.float64], last: NDArray[np.float64], n_rows: int, block: Block) -> None:
    """Refuse a last row that is the sum of those above it, though no label says so."""
    if n_rows > 3 and np.count_nonzero(last) > 2 and np.allclose(sums, 2 * last, rtol=1e-4, atol=0):
        raise ValueError(f"Line {block.lines[-1]:,} is the sum of the rows above it, not a cell. Delete it.")


def _read_genes(names: list[str], blocks: Iterator[Block], options: TableOptions) -> AnnData:
    """Read a table with a column of genes' names, and a column for each cell."""
    first, folded = _first(blocks), [columns.fold(name) for name in names]
    heading = next((place for place, name in enumerate(folded) if name in _GENE_HEADINGS), 0)
    if folded[heading] not in {"", *_GENE_HEADINGS} and mostly_numeric(first.text[:, heading]):
        raise ValueError(f"The first column, {names[0]!r}, holds numbers where the names of genes should be.")
    skipped = {"", *_GENE_HEADINGS, *map(columns.fold, options.annotations)}
    others = [place for place, name in enumerate(folded) if place != heading and name not in skipped]
    cells = [place for place in others if mostly_numeric(first.text[:_ROWS_TO_JUDGE, place])]
    if notes := sorted(set(others) - set(cells)):
        _log.warning("Left out columns without numbers: %s.", listing(names[place] for place in notes))
    reader, ids, values = NumberReader(options.decimal, options.sep), [names[place] for place in cells], []
    genes: list[str] = []
    for block in chain([first], blocks):
        _refuse_summaries(block, [heading])
        genes += map(clean, block.text[:, heading])
        values.append(thin(reader.read(block.text[:, cells], block.lines, ids)))
    reader.finish()
    if not all(genes):
        raise ValueError(f"{genes.count(''):,} rows lack the name of their gene.")
    return assemble(
        stack(values).T, pd.DataFrame(index=pd.Index(ids, dtype=object, name="cell")), genes, None
    )
