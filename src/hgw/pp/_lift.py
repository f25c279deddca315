"""From coordinates to a hypergraph of neighbourhoods."""

import numbers
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import SparseEfficiencyWarning

from hgw._data import keys, kinds
from hgw._data.inputs.arguments import check_choice, check_integer
from hgw._data.inputs.containers import Data, editing
from hgw._data.inputs.space import (
    LibraryKey,
    default_graph,
    read_graph,
    read_points,
    read_sections,
    resolve_library_key,
)
from hgw._data.niches.hypergraph import write_hypergraph
from hgw._data.spatialdata.elements import adopt_elements
from hgw._hypergraph import graph as graphs
from hgw._hypergraph.lift import check_size, neighbourhoods
from hgw._hypergraph.sections import map_sections, split_cells

BUILT_GRAPHS = ("voronoi", "delaunay", "knn", "radius")
_DEFAULT_NEIGHBORS = 6


def lift_hypergraph(
    data: Data,
    k: int = 3,
    *,
    library_key: LibraryKey = None,
    graph: str | None = None,
    prune: bool = True,
    n_neighbors: int | None = None,
    radius: float | None = None,
    spatial_key: str = keys.SPATIAL,
    coordinate_system: str | None = None,
    key_added: str = keys.HYPERGRAPH,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Give each cell a hyperedge: the cells within `k` hops of it in the spatial graph.

    Cells at one position share their neighbours and are neighbours of each other. No hyperedge joins two
    sections.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table.
    k
        The number of hops. With a Voronoi graph in the plane, 1, 2 and 3 give about 7, 20 and 43 cells.
    library_key
        The column of `obs` that names each cell's section. Without it, a column such as `section` or `sample`
        whose groups overlap in space is an error; `False` says that all cells are one piece of tissue.
    graph
        `"voronoi"`, `"delaunay"`, `"knn"`, `"radius"`, or the key of a graph in `obsp`, which is symmetrised
        and left as it is. By default squidpy's `obsp["spatial_connectivities"]` if there is one that
        subsampling has not thinned out, else Voronoi.
    prune
        Whether to leave out edges that leap a gap: those over 3.1 times their section's median edge, or up to
        three times that where both ends lie in sparse tissue.
    n_neighbors
        For `graph="knn"`; 6 by default.
    radius
        For `graph="radius"`, in the units of the coordinates.
    spatial_key
        The 2-D or 3-D coordinates in `obsm`.
    coordinate_system
        For a SpatialData, the system in which to take the centroids of the elements that the table annotates.
        By default the table's own coordinates are used where it has them. Regions serve as sections.
    key_added
        The name that the slots below start with.
    table_key
        The table of a SpatialData that has several.
    n_jobs
        Threads; by default one for each core.
    copy
        Whether to return a changed copy and leave `data` as it is.

    Returns
    -------
    The copy, or `None`. It writes:

    - `obsp["hypergraph_incidence"]`: cells x hyperedges; column j is the neighbourhood of cell j.
    - `obsp["hypergraph_connectivities"]` and `obsp["hypergraph_pruned"]`: the edges kept and left out.
    - `uns["hypergraph"]`: the parameters, and under `"sections"` a table of checks on each section's graph.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(2000, n_sections=2)
    >>> hgw.pp.lift_hypergraph(adata, k=3, library_key="section")
    >>> adata.obsp["hypergraph_incidence"].shape
    (2000, 2000)
    """
    k = check_integer("k", k, 1, 2**31)
    with editing(data, table_key, copy=copy, writes={key_added: kinds.LIFT}) as (adata, result):
        check_size(adata.n_obs)
        library_key = adopt_elements(
            data, adata, spatial_key=spatial_key, coordinate_system=coordinate_system, library_key=library_key
        )
        graph = default_graph(adata) if graph is None else graph
        check_choice("graph", graph, [*BUILT_GRAPHS, *adata.obsp])
        connect = _connector(graph, n_neighbors, radius, n_jobs)
        stored: Any = read_graph(adata, graph) if connect is None else None
        needs_points = stored is None or spatial_key in adata.obsm or spatial_key != keys.SPATIAL
        points = read_points(adata, spatial_key) if needs_points else None
        library_key = resolve_library_key(adata, library_key, points, None if stored is None else graph)
        sections = read_sections(adata, library_key)
        cells = split_cells(np.asarray(sections.codes))

        def section_graph(index: int) -> graphs.SectionGraph:
            rows = cells[index]
            own = None if points is None else points[rows]
            if connect is not None and own is not None:
                return graphs.build_graph(own, connect, prune=prune, n_jobs=n_jobs)
            return graphs.adopt_graph(own, stored[rows][:, rows], prune=prune, n_jobs=n_jobs)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SparseEfficiencyWarning)  # from squidpy's builders
            built = list(map_sections(section_graph, cells, n_jobs=n_jobs, progress="Spatial graph"))
        rows = [section[one.order] for section, one in zip(cells, built, strict=True)]
        kept, pruned = [one.kept for one in built], [one.pruned for one in built]
        incidence = neighbourhoods(kept, rows, k, centre=True, n_jobs=n_jobs)
        sizes = np.diff(incidence.indptr)
        checks = {
            "section": sections.categories,
            "n_cells": [len(section) for section in cells],
            "n_edges": [one.nnz // 2 for one in kept],
            "n_pruned": [one.nnz // 2 for one in pruned],
            "n_twins": [one.n_twins for one in built],
            "n_isolated": [(sizes[section] == 1).sum() for section in cells],
            "median_edge": [one.median_edge for one in built],
            "mean_hyperedge": [sizes[section].mean() for section in cells],
        }
        write_hypergraph(
            adata,
            key_added,
            incidence=incidence,
            graph=neighbourhoods(kept, rows, 1, centre=False, n_jobs=n_jobs),
            pruned=neighbourhoods(pruned, rows, 1, centre=False, n_jobs=n_jobs),
            sections=pd.DataFrame(checks),
            params={
                "k": k,
                "library_key": library_key,
                "graph": graph,
                "prune": bool(prune),
                "n_neighbors": n_neighbors,
                "radius": radius,
                "spatial_key": spatial_key,
            },
        )
    return result


def _connector(
    graph: str, n_neighbors: int | None, radius: float | None, n_jobs: int | None
) -> Callable[[graphs.Points], graphs.Pairs] | None:
    """Return the function that builds `graph`, or `None` for a stored one."""
    for argument, value, owner in [("n_neighbors", n_neighbors, "knn"), ("radius", radius, "radius")]:
        if value is not None and graph != owner:
            raise ValueError(f"`{argument}` goes with `graph={owner!r}`, but the graph is {graph!r}.")
    if graph == "knn":
        n_neighbors = _DEFAULT_NEIGHBORS if n_neighbors is None else n_neighbors
        return partial(graphs.knn_pairs, n_neighbors=check_integer("n_neighbors", n_neighbors, 1))
    if graph == "radius":
        if not (isinstance(radius, numbers.Real) and 0 < radius < np.inf):
            raise ValueError(f"`graph='radius'` needs a positive `radius`, not {radius!r}.")
        return partial(graphs.radius_pairs, radius=radius)
    if graph == "voronoi":
        return partial(graphs.voronoi_pairs, n_jobs=n_jobs)
    return graphs.delaunay_pairs if graph == "delaunay" else None
