"""One analysis that is run on every kind of input."""

import numpy as np
from numpy.testing import assert_array_equal

import hgw


def analyse(adata, library_key="section"):
    hgw.pp.lift_hypergraph(adata, 2, library_key=library_key)
    hgw.tl.niche_features(adata, labels="Class", key_added="all")
    hgw.tl.hyperedge_wavelets(adata, use_rep="all", scales=(0, 2))
    hgw.tl.niches(adata, library_key=library_key, labels="Subclass", n_clusters=5)
    return adata


def assert_same_results(adata, expected):
    for key in ("all", "X_wavelets", "X_niche"):
        assert_array_equal(adata.obsm[key], expected.obsm[key])
    assert_array_equal(np.asarray(adata.obs["niche"]), np.asarray(expected.obs["niche"]))
