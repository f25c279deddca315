"""Finding and naming the sections within inputs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hgw._data import keys
from hgw._data.inputs.arguments import listing
from hgw._data.inputs.labels import read_labels
from hgw._data.inputs.sections import stacked_columns
from hgw._data.inputs.space import LibraryKey, combined_sections, find_layout, read_points, region_columns
from hgw.io._columns import find, fold, storable
from hgw.io._joins import agree
from hgw.io._matrix import INPUT, SECTION
from hgw.io._stores import place_cells

_CELLS_TO_JUDGE = 5000  # spread over the table, they show which columns could number images
_FEWEST_NONZERO = 0.05  # the share of cells outside an image numbered 0; it spares the search most genes
_FEWEST_CELLS_AN_IMAGE = 10  # among those judged; the highest count of a gene is rarer
# Unsorted numbers from 0 may be flags or low counts. Of more such columns, some would seem stacked by chance.
_MOST_LIKE_COUNTS = 2
_log = logging.getLogger("hgw")


@dataclass(frozen=True)
class Sections:
    """The sections within one input."""

    columns: list[str]
    """Those that tell them apart; none for one piece of tissue."""
    labels: pd.Categorical


def find_sections(adata: AnnData, library_key: LibraryKey, *, is_one_slide: bool) -> Sections:
    """Return the sections of one input, and take its global coordinates if its own are local to fields of view."""
    names = [str(name) for name in adata.obs]
    if library_key is None:
        named = (
            [SECTION]
            if SECTION in names
            else [name for name in names if fold(name) in (SECTION, "sectionid")]
        )
        known = region_columns(adata) or named[:1]
    else:
        known = [names[find("library_key", library_key, names)]] if library_key else []
    columns = known
    # Gaps are for the steps that need sections and coordinates to report; CHD needs neither.
    if not is_one_slide and _has_points(adata) and adata.obs[known].notna().all(axis=None):
        layout = find_layout(adata, known[0] if known else library_key)
        if layout.spatial_key != keys.SPATIAL:
            place_cells(adata, [layout.spatial_key])
        if library_key is None:
            columns = stacked_columns(adata.obs, layout.points, known) if known else list(layout.columns)
    if len(columns) == 1:
        return Sections(columns, read_labels(adata, columns[0], "library_key", allow_missing=True))
    return Sections(columns, combined_sections(adata, columns))


def without_image_numbers(adata: AnnData, genes: Sequence[str]) -> AnnData:
    """Move to `obs` any column of a table that passed for a gene, but numbers stacked images."""
    if not _has_points(adata):
        return adata
    places = [place for place in _numberings(adata) if adata.var_names[place] not in genes]
    if not places:
        return adata
    names = dict(zip(places, storable([*adata.obs, *adata.var_names[places]])[-len(places) :], strict=True))
    values = sparse.csc_array(adata.X[:, places]).toarray().astype(np.int64)
    obs = pd.concat([adata.obs, pd.DataFrame(values, adata.obs_names, list(names.values()))], axis=1)
    stacked = stacked_columns(obs, adata.obsm[keys.SPATIAL])
    moved = {place: name for place, name in names.items() if name in stacked}
    if not moved:
        return adata
    _log.info("%s numbers the images, and is no gene.", listing(moved.values()))
    adata = adata[:, np.delete(np.arange(adata.n_vars), list(moved))].copy()
    adata.obs = obs[[*adata.obs, *moved.values()]]
    return adata


def _numberings(adata: AnnData) -> list[int]:
    """Return the variables whose whole numbers put the cells into sizeable groups."""
    some = sparse.csc_array(adata.X[:: 1 + adata.n_obs // _CELLS_TO_JUDGE])
    likely: list[int] = []
    like_counts: list[int] = []
    for place in np.flatnonzero(np.diff(some.indptr) >= _FEWEST_NONZERO * some.shape[0]):
        column = some[:, [place]].toarray().ravel()
        values, sizes = np.unique(column, return_counts=True)
        if len(values) > 1 and (values == np.rint(values)).all():
            n_runs = 1 + np.count_nonzero(np.diff(column))
            is_sorted = n_runs == len(values) and np.median(sizes) > 1
            if is_sorted or sizes.min() >= _FEWEST_CELLS_AN_IMAGE:
                (likely if is_sorted or 0 not in values else like_counts).append(int(place))
    return likely + (like_counts if len(like_counts) <= _MOST_LIKE_COUNTS else [])


def _has_points(adata: AnnData) -> bool:
    try:
        read_points(adata, keys.SPATIAL)
    except (KeyError, ValueError):
        return False
    return True


def label_sections(inputs: Mapping[str, AnnData], found: Sequence[Sections]) -> None:
    """Write `obs["section"]`, with no name shared by two inputs, and with several also `obs["input"]`."""
    own = [
        sections.labels if sections.columns else _constant(name, adata)
        for (name, adata), sections in zip(inputs.items(), found, strict=True)
    ]
    all_names = [name for labels in own for name in labels.categories]
    are_shared = len(set(all_names)) < len(all_names)
    for (name, adata), sections, labels in zip(inputs.items(), found, own, strict=True):
        if sections.columns not in ([], [SECTION]):
            _log.info("%s: took the sections from %s.", name, listing(sections.columns))
        if are_shared and sections.columns:
            labels = labels.rename_categories([f"{name}: {one}" for one in labels.categories])
        if sections.columns != [SECTION] or len(inputs) > 1:
            _put(adata, SECTION, labels)
        if len(inputs) > 1:
            _put(adata, INPUT, _constant(name, adata))
        if isinstance(libraries := adata.uns.get(keys.SPATIAL), dict) and "" in libraries:
            adata.uns[keys.SPATIAL] = section_images(adata)


def section_images(adata: AnnData) -> dict[str, object]:
    """Return the entries of scanpy's `uns["spatial"]` that belong to sections, under the names of these."""
    libraries, sections = adata.uns.get(keys.SPATIAL), list(pd.unique(adata.obs[SECTION].dropna()))
    if not isinstance(libraries, Mapping):
        return {}
    if len(libraries) == 1:  # all sections lie on the one image
        libraries = dict.fromkeys(sections, *libraries.values())
    # A key with a slash cannot be saved.
    return {str(name).replace("/", "_"): libraries[name] for name in sections if name in libraries}


def _constant(name: str, adata: AnnData) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), pd.Index([name], dtype=object))


def _put(adata: AnnData, column: str, labels: pd.Categorical) -> None:
    """Write a column, keeping any other values that it held under a longer name."""
    if column not in adata.obs and (alike := [name for name in adata.obs if fold(name) == column]):
        adata.obs = adata.obs.rename(columns={alike[0]: column})
    if column in adata.obs and not agree(adata.obs[column], labels):
        adata.obs[keys.set_aside_as(column, adata.obs)] = adata.obs[column]
        adata.uns.pop(f"{column}_colors", None)
    adata.obs[column] = labels
