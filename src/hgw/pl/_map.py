"""Niches, or anything else, on the tissue."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from hgw._data import keys
from hgw._data.drawing import read_places
from hgw._data.inputs.containers import Data, editing
from hgw._data.inputs.space import LibraryKey
from hgw._data.niches.hypergraph import lift_behind
from hgw._data.records import find_record
from hgw._data.spatialdata.elements import adopt_elements
from hgw.pl._figure import Target
from hgw.pl._scatter import MOST_DISCS, check_size, draw_cells, read_paint
from hgw.pl._text import literal
from hgw.pl._tissue import open_tissue, project

_MOST_PANELS = 400
_COVERING = 1.15  # discs this much wider than the spacing close the gaps of a lattice


def niche_map(
    data: Data,
    *,
    color: str = keys.NICHE,
    sections: str | Sequence[str] | None = None,
    groups: str | Sequence[str] | None = None,
    library_key: LibraryKey = None,
    spatial_key: str | None = None,
    plane: Literal["xy", "xz", "yz"] = "xy",
    layer: str | None = None,
    cmap: str | Colormap = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    size: float = 1,
    same_scale: bool | None = None,
    unit: str = "units",
    n_columns: int | None = None,
    table_key: str | None = None,
    ax: Target = None,
) -> Axes | list[Axes]:
    """Draw the cells where they lie, a panel for each section, with y downwards as in an image.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table.
    color
        A column of `obs`, such as the niches, or a gene.
    sections
        The sections to show, up to 400; by default all.
    groups
        The categories of `color` to show; the others are grey.
    library_key
        The column of `obs` that names each cell's section; by default the lift's. `False` gives one panel.
    spatial_key
        The coordinates in `obsm`; by default the lift's.
    plane
        The side from which 3-D tissue is seen. Cells higher along the third axis lie on top.
    layer
        A layer to take a gene from in place of `X`.
    cmap, vmin, vmax
        The colours of continuous values, by default from the 1st to the 99th percentile of all cells.
    size
        The width of a cell's disc, as a multiple of the default, at which discs about cover the tissue.
    same_scale
        Whether all panels share a scale; by default if the sections are alike in size.
    unit
        The unit of the coordinates, such as `"µm"`, for the scale bar.
    n_columns
        Panels in a row.
    table_key
        The table of a SpatialData that has several.
    ax
        An Axes for each section, or one to divide among them.

    Returns
    -------
    The Axes, or a list where there are several. Like scanpy, it keeps colours in `uns[f"{color}_colors"]`.
    A SpatialData's table without coordinates gets its elements' centroids, as in the lift.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(2000, n_sections=2)
    >>> len(hgw.pl.niche_map(adata, color="domain", unit="µm"))
    2
    """
    check_size(size)
    with editing(data, table_key, copy=False) as (adata, _):
        lift = lift_behind(adata, str(color))
        if find_record(adata, lift) is None:
            adopt_elements(data, adata, spatial_key=spatial_key or keys.SPATIAL, coordinate_system=None)
        places = read_places(adata, lift, library_key, spatial_key)
        points, chosen = project(places.points, plane), places.choose(sections, "sections")
        if len(chosen) > _MOST_PANELS:
            raise ValueError(
                f"There are {len(chosen):,} sections. Choose up to {_MOST_PANELS} with `sections`."
            )
        paint = read_paint(adata, color, layer=layer, groups=groups, cmap=cmap, vmin=vmin, vmax=vmax)
    parts, shown = [points[rows] for rows in chosen.values()], np.concatenate(list(chosen.values()))
    panels, spacings = open_tissue(
        ax, parts, list(map(literal, chosen)), n_columns=n_columns, unit=unit, same_scale=same_scale
    )
    for panel, part, rows, spacing in zip(panels.axes, parts, chosen.values(), spacings, strict=True):
        draw_cells(panel, part, rows, paint, size * _COVERING * spacing, as_image=len(shown) > MOST_DISCS)
    paint.add_key(panels, shown)
    return panels.finish()
