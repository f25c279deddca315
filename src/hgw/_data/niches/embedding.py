"""The niche embedding in an AnnData, and any other representation that a later step may take."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from hgw._data import keys
from hgw._data.inputs.expression import open_columns
from hgw._data.lineage import fingerprint_of, is_outdated, lineage
from hgw._data.niches.feature_inputs import COMPOSITION, MEAN
from hgw._data.niches.features import Features
from hgw._data.records import find_record, write_record
from hgw._niches.cluster.methods import principal_components
from hgw._niches.embed.embedding import Projection
from hgw._niches.embed.signals import Signals


def as_signals(features: Features) -> Signals:
    """Tell the embedding which features are counts of labels and which are means of genes."""
    kinds = features.columns["kind"]
    return Signals(features.field, np.asarray(kinds == COMPOSITION), np.asarray(kinds == MEAN))


def write_embedding(
    adata: AnnData,
    key: str,
    embedding: NDArray[np.float32],
    projection: Projection,
    shifts: NDArray[np.float64],
    params: Mapping[str, Any],
) -> None:
    """Store an embedding of the features `params["use_rep"]`, with the map that made it."""
    adata.obsm[key] = embedding
    write_record(
        adata,
        key,
        params=params,
        projection=asdict(projection),
        section_shifts=shifts,
        n_local=len(projection.strengths),
        lineage=lineage(adata, params["use_rep"], dict(params)),
    )


def read_projection(adata: AnnData, key: str) -> Projection | None:
    """Return the map behind `obsm[key]`, if that is an embedding of ours."""
    fields = (find_record(adata, key) or {}).get("projection")
    return None if fields is None else Projection(**fields)


def embedding_to_compute(adata: AnnData, key: str) -> dict[str, Any] | None:
    """Return the arguments with which `obsm[key]` must first be made, if it is ours and missing or outdated."""
    if read_projection(adata, key) is not None and (key not in adata.obsm or is_outdated(adata, key)):
        return dict(adata.uns[key]["params"])
    if key != keys.EMBEDDING or (key in adata.obsm and read_projection(adata, key) is not None):
        return None
    # One that came with concatenated or transferred cells stands until features are made after it.
    features, known = fingerprint_of(adata, keys.FEATURES), (find_record(adata, key) or {}).get("supersedes")
    return {} if key not in adata.obsm or features not in (None, known) else None


def read_components(
    adata: AnnData, key: str, n_comps: int, seed: int, n_jobs: int | None
) -> NDArray[np.float32]:
    """Return `obsm[key]` with its strongest components first: ours without its context, any other after PCA."""
    columns = open_columns(adata, key, "use_rep")
    columns.survey(n_jobs, with_totals=False)
    values = columns.read_dense(slice(0, adata.n_obs))
    if n_local := (find_record(adata, key) or {}).get("n_local"):
        return np.asarray(values[:, :n_local], dtype=np.float32)
    if not np.ptp(values, axis=0).any():
        raise ValueError(f"`use_rep`: `obsm[{key!r}]` is the same for all cells.")
    return principal_components(values, n_comps, seed % 2**32)


def write_layout(adata: AnnData, key: str, layout: NDArray[np.float32], params: Mapping[str, Any]) -> None:
    """Store a layout of the representation `params["use_rep"]`."""
    adata.obsm[key] = layout
    write_record(adata, key, params=params, lineage=lineage(adata, params["use_rep"], dict(params)))
