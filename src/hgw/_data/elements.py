"""Coordinates and sections from the elements of a SpatialData."""

from anndata import AnnData

from hgw._data.containers import Data
from hgw._data.space import LibraryKey


def adopt_elements(
    data: Data, table: AnnData, *, spatial_key: str, coordinate_system: str | None, library_key: LibraryKey
) -> LibraryKey:
    """Give `table` the coordinates of the elements that it annotates, if need be; return the sections' column."""
    return library_key
