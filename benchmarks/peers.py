"""The peers' embeddings, from coordinates and raw expression, through their documented APIs.

They need an environment of their own: `pip install . "nichepca>=0.1" pybanksy cellcharter`.
"""

import contextlib
import io

import anndata as ad
import numpy as np
import scanpy as sc
from scipy import sparse


def logged(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def nichepca(adata):
    import nichepca as npc

    adata = adata.copy()
    npc.wf.nichepca(
        adata, knn=25, sample_key="section", allow_harmony=False, n_comps=min(30, adata.n_vars - 1)
    )
    return adata.obsm["X_npca"]


def banksy(adata, weight=0.8):
    from banksy.embed_banksy import generate_banksy_matrix
    from banksy.initialize_banksy import initialize_banksy

    adata, parts = logged(adata), []
    for rows in adata.obs.groupby("section", observed=True).indices.values():
        section = adata[rows].copy()
        section.X = section.X.toarray() if sparse.issparse(section.X) else section.X
        section.obs[["x", "y"]] = section.obsm["spatial"]
        plots = dict.fromkeys(["plt_edge_hist", "plt_nbr_weights", "plt_theta"], False)
        weights = initialize_banksy(section, ("x", "y", "spatial"), num_neighbours=15, max_m=1, **plots)
        matrix = generate_banksy_matrix(section, weights, [weight], 1, verbose=False)[1].X
        parts.append((rows, np.nan_to_num(matrix).astype(np.float32)))
    rows, matrix = map(np.concatenate, zip(*parts, strict=True))
    return sc.pp.pca(ad.AnnData(matrix), n_comps=20, copy=True).obsm["X_pca"][np.argsort(rows)]


def cellcharter(adata):
    """On 10 principal components, where its authors would train scVI, which takes far longer."""
    import cellcharter as cc
    import squidpy as sq

    adata = logged(adata)
    sc.pp.pca(adata, n_comps=10)
    sq.gr.spatial_neighbors(adata, library_key="section", coord_type="generic", delaunay=True)
    cc.gr.remove_long_links(adata)
    cc.gr.aggregate_neighbors(adata, n_layers=3, use_rep="X_pca", sample_key="section")
    return adata.obsm["X_cellcharter"]


PEERS = {"NichePCA": nichepca, "BANKSY": banksy, "CellCharter": cellcharter}


@contextlib.contextmanager
def quietly():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
