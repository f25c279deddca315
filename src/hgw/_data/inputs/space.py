"""Where cells are: their coordinates, their sections and any graph that joins them."""

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from hgw._data import keys
from hgw._data.inputs.arguments import check_key
from hgw._data.inputs.labels import read_labels
from hgw._data.inputs.lazy import loaded
from hgw._hypergraph.stacking import groups_overlap

LibraryKey = str | Literal[False] | None

_WHOLE_GRAPH = 0.75
_SECTION_COLUMNS = ("section", "library_id", "sample", "slide", "fov", "batch")


def read_points(adata: AnnData, spatial_key: str) -> NDArray[np.float64]:
    """Return the cells' 2-D or 3-D coordinates."""
    check_key("spatial_key", spatial_key, adata.obsm, "`obsm`")
    given, where = loaded(adata.obsm[spatial_key]), f"`obsm[{spatial_key!r}]`"
    try:
        is_table = isinstance(given, pd.DataFrame)
        points = given.to_numpy(np.float64, na_value=np.nan) if is_table else np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} must be a dense array of numbers.") from error
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"{where} must have 2 or 3 columns of coordinates, but its shape is {points.shape}.")
    if not np.isfinite(points).all():
        broken = (~np.isfinite(points)).any(axis=1).sum()
        raise ValueError(f"{where} is missing or not finite for {broken:,} cells. Drop them.")
    return points


def read_sections(adata: AnnData, library_key: LibraryKey) -> pd.Categorical:
    """Return each cell's section; without a key, all are in one, whose name is empty."""
    if library_key is None or library_key is False:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), pd.Index([""], dtype=object))
    return read_labels(adata, library_key, "library_key")


def read_graph(adata: AnnData, key: str) -> sparse.csr_array:
    """Return a stored graph, which shares the user's memory."""
    return sparse.csr_array(loaded(adata.obsp[key]))


def default_graph(adata: AnnData) -> str:
    """Return squidpy's stored graph, unless there is none or it has lost many edges with cells that were dropped."""
    if keys.SQUIDPY_GRAPH not in adata.obsp:
        return "voronoi"
    params = adata.uns.get(keys.SQUIDPY_RECORD, {}).get("params", {})
    # A subset of a grid or a radius graph is still one. Nearest neighbours and triangulations have about six a cell.
    if params.get("coord_type") == "generic" and params.get("radius") is None and keys.SPATIAL in adata.obsm:
        degree = read_graph(adata, keys.SQUIDPY_GRAPH).nnz / adata.n_obs
        if degree < _WHOLE_GRAPH * params.get("n_neighbors", 6):
            warnings.warn(
                f"`obsp[{keys.SQUIDPY_GRAPH!r}]` has only {degree:.1f} neighbours a cell left, as after subsampling, "
                f"so the Voronoi graph is used. Pass `graph={keys.SQUIDPY_GRAPH!r}` to use it anyway.",
                stacklevel=3,
            )
            return "voronoi"
    return keys.SQUIDPY_GRAPH


def resolve_library_key(
    adata: AnnData, library_key: LibraryKey, points: NDArray[np.float64] | None, graph_key: str | None
) -> str | None:
    """Return the column of sections, if any, having checked that no edge will join two of them.

    Without a `library_key`, stacked sections are an error, unless a stored graph already keeps them apart.
    """
    if library_key is False:
        return None
    columns = stacked_columns(adata, points) if library_key is None else [library_key]
    if library_key is None and columns and graph_key is None:
        raise ValueError(
            f"The groups of `obs[{columns[0]!r}]` overlap in space, so they look like stacked sections. Pass "
            f"`library_key={columns[0]!r}`, or `library_key=False` if they are one piece of tissue."
        )
    for column in columns if graph_key is not None else []:
        codes = read_sections(adata, column).codes
        if joining := _count_joining(read_graph(adata, str(graph_key)), codes):
            raise ValueError(
                f"`obsp[{graph_key!r}]` has {joining:,} edges that join different sections of "
                f"`obs[{column!r}]`. Pass `graph='voronoi', library_key={column!r}` to build a graph for "
                "each, or `library_key=False` if they are one piece of tissue."
            )
    return columns[0] if columns else None


def stacked_columns(adata: AnnData, points: NDArray[np.float64] | None) -> list[str]:
    """Return the conventionally named columns whose groups overlap in space, the likeliest first."""
    named = [column for name in _SECTION_COLUMNS for column in adata.obs if str(column).lower() == name]
    groups = {column: pd.factorize(adata.obs[column], use_na_sentinel=False)[0] for column in named}
    return [
        column
        for column, codes in groups.items()
        if points is not None and codes.any() and groups_overlap(points, codes)
    ]


def _count_joining(graph: Any, sections: NDArray[np.integer]) -> int:
    return int(
        ((np.repeat(sections, np.diff(graph.indptr)) != sections[graph.indices]) & (graph.data != 0)).sum()
    )
