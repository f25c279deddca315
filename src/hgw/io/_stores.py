"""h5ad files, and zarr stores of an AnnData or a SpatialData."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import anndata as ad
import h5py
import numpy as np
from anndata import AnnData

from hgw._data import keys
from hgw._data.inputs.arguments import check_key, listing
from hgw._data.inputs.containers import get_table
from hgw._data.inputs.space import read_points
from hgw._data.spatialdata.elements import (
    has_own_coordinates,
    read_annotation,
    store_centroids,
    wants_centroids,
)
from hgw._execution.memory import require_memory
from hgw.io._columns import find, find_coordinates

_OTHER_KEYS = ("X_spatial", "spatial3d", "X_spatial_coords")
_WAY_OUT = "Use a machine with more, or open it with `anndata.experimental.read_lazy` in Python."
_log = logging.getLogger("hgw")


def is_zarr(path: Path) -> bool:
    """Say whether a folder is a zarr group, of version 2 or 3."""
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def read_h5ad(path: Path) -> AnnData:
    """Read an h5ad file of any anndata version."""
    require_room_for_hdf5(path)
    with _old_formats_welcome():
        return ad.read_h5ad(path)


def require_room_for_hdf5(path: Path) -> None:
    """Refuse a file whose arrays, once unpacked, would not fit in memory."""
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path.name} is not an HDF5 file. It may be damaged, or its download incomplete.")
    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(item.nbytes if isinstance(item, h5py.Dataset) else 0))
    require_memory(sum(sizes), what=path.name, way_out=_WAY_OUT)


def read_zarr(path: Path, table_key: str | None, coordinate_system: str | None) -> AnnData:
    """Read an AnnData, or one table of a SpatialData with the coordinates of its elements."""
    with _without_pickle(), _old_formats_welcome():
        if (path / "obs").exists():
            _require_room_for_zarr(path)
            return ad.read_zarr(path)
        if not (path / "tables").is_dir():
            raise ValueError("The zarr store is neither an AnnData nor a SpatialData with a table.")
        _require_room_for_zarr(path / "tables")
        return _read_spatialdata(path, table_key, coordinate_system)


def _read_spatialdata(path: Path, table_key: str | None, coordinate_system: str | None) -> AnnData:
    import spatialdata as sd

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The table is annotating")  # its elements are read next
        table = get_table(sd.read_zarr(path, selection=("tables",)), table_key)
    annotation = read_annotation(table)
    if annotation is None:
        if coordinate_system is not None:
            raise ValueError(
                "`coordinate_system` needs a table that annotates elements, and this one does not."
            )
        return table
    if not wants_centroids(table, keys.SPATIAL, coordinate_system):
        return table
    # Only the kinds that the table annotates: images and transcripts are large, and not needed.
    regions = set(annotation.regions.categories)
    kinds = [
        kind for kind in ("shapes", "labels", "points") if regions & {e.name for e in path.glob(f"{kind}/*")}
    ]
    elements = sd.read_zarr(path, selection=tuple(kinds)) if kinds else sd.SpatialData()
    if has_own_coordinates(table, keys.SPATIAL):
        _set_aside(table)
    store_centroids(elements, table, annotation, keys.SPATIAL, coordinate_system)
    return table


def place_cells(adata: AnnData, coordinates: Sequence[str]) -> None:
    """Put the coordinates where all steps look for them, if they are elsewhere in `obsm` or in `obs`."""
    if list(coordinates) == [keys.SPATIAL] or (not coordinates and keys.SPATIAL in adata.obsm):
        return
    chosen = list(coordinates) or [key for key in _OTHER_KEYS if key in adata.obsm][:1]
    if len(chosen) == 1:
        check_key("coordinates", chosen[0], adata.obsm, "`obsm`")
        points = read_points(adata, chosen[0])
    else:
        names = [str(name) for name in adata.obs]
        places = [find("coordinates", name, names) for name in chosen] or find_coordinates(names, [])
        if not places:
            return
        chosen = [names[place] for place in places]
        points = adata.obs.iloc[:, places].to_numpy(np.float64, na_value=np.nan)
    if keys.SPATIAL in adata.obsm:
        _set_aside(adata)
    adata.obsm[keys.SPATIAL] = points
    _log.info("Took the coordinates from %s.", listing(chosen))


def _set_aside(adata: AnnData) -> None:
    key = keys.SPATIAL
    while key in adata.obsm:
        key += "_original"
    adata.obsm[key] = adata.obsm.pop(keys.SPATIAL)
    _log.info("The input's own coordinates are kept in obsm[%r].", key)


def _require_room_for_zarr(path: Path) -> None:
    import zarr

    members = zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None)
    size = sum(
        member.size * max(1, member.dtype.itemsize) for _, member in members if isinstance(member, zarr.Array)
    )
    require_memory(size, what="The store", way_out=_WAY_OUT)


class _Pickle:
    @classmethod
    def from_config(cls, config: Any) -> NoReturn:
        raise ValueError(
            "The store holds pickled data, which can run any code when it is read. hgw refuses it."
        )


@contextmanager
def _without_pickle() -> Iterator[None]:
    """Take away the codec: zarr runs it where an array of text names it as its compressor."""
    from numcodecs.registry import codec_registry

    pickle, codec_registry["pickle"] = codec_registry["pickle"], _Pickle
    try:
        yield
    finally:
        codec_registry["pickle"] = pickle


@contextmanager
def _old_formats_welcome() -> Iterator[None]:
    """Silence advice to save the input again, which we never write to."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ad.OldFormatWarning)
        warnings.filterwarnings("ignore", "SpatialData is not stored in the most current format")
        warnings.filterwarnings("ignore", "Moving element from")
        warnings.filterwarnings("ignore", "Object at .* is not recognized as a component of a Zarr")
        yield
