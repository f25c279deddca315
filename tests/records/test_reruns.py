"""Steps that are run again, in other orders and under other names, and inputs that have changed in between."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import squidpy as sq
from numpy.testing import assert_array_equal

import hgw
from oracles import agreement, slots


@pytest.fixture(scope="module")
def cohort():
    return hgw.datasets.simulate_tissue(4500, n_layers=3, islets=False, plaques=False)


@pytest.fixture(scope="module")
def reference(cohort):
    return hgw.tl.niches(cohort[:3000], library_key="section", n_clusters=3, copy=True)


def steps(adata, **features):
    hgw.pp.lift_hypergraph(adata, 1, library_key="section")
    hgw.tl.niche_features(adata, **features)
    hgw.tl.niche_clusters(adata, n_clusters=3)
    return adata


def test_new_features_replace_the_embeddings_that_came_with_concatenated_cells(cohort):
    parts = [hgw.tl.niches(cohort[i : i + 1500], n_clusters=1, copy=True) for i in (0, 1500, 3000)]
    assert_array_equal(steps(ad.concat(parts)).obsm["X_niche"], steps(cohort.copy()).obsm["X_niche"])


def test_a_transferred_embedding_stands_until_new_features_are_made(cohort, reference):
    query = hgw.tl.niches(cohort[3000:], n_clusters=1, copy=True)
    hgw.tl.transfer_niches(query, reference)
    transferred = query.obsm["X_niche"]
    hgw.tl.niche_clusters(query, n_clusters=2)
    assert query.obsm["X_niche"] is transferred
    assert "niche_novel" not in query.obs
    assert_array_equal(steps(query).obsm["X_niche"], steps(cohort[3000:].copy()).obsm["X_niche"])


@pytest.mark.parametrize("shuffled", ["coordinates", "labels", "genes"])
def test_a_permutation_control_finds_nothing(cohort, shuffled):
    features = (
        {"features": "mean"} if shuffled == "genes" else {"features": "composition", "labels": "Subclass"}
    )
    adata, order = steps(cohort.copy(), **features), np.random.default_rng(0).permutation(cohort.n_obs)
    assert agreement(adata) > 0.7
    if shuffled == "coordinates":
        adata.obsm["spatial"] = adata.obsm["spatial"][order]
    adata.X = adata.X[order] if shuffled == "genes" else adata.X
    adata.obs["Subclass"] = adata.obs["Subclass"].array[order if shuffled == "labels" else slice(None)]
    assert agreement(steps(adata, **features)) < 0.3  # any large blobs overlap the layers a little


def test_a_run_under_another_name_leaves_the_first_usable(cohort, reference):
    both = hgw.tl.niches(reference, library_key="section", k=2, n_clusters=2, key_added="wide", copy=True)
    hgw.tl.niche_clusters(both, n_clusters=3)
    assert_array_equal(both.obs["niche"], reference.obs["niche"])
    assert (
        hgw.tl.transfer_niches(cohort[3000:], both, niche_key="wide", copy=True).obs["niche"].nunique() == 2
    )


@pytest.mark.parametrize("name", ["spatial", "section", "Subclass", "hypergraph"])
def test_a_result_replaces_neither_its_inputs_nor_what_is_not_ours(cohort, name):
    adata = cohort.copy()
    adata.uns["spatial"] = {"images": np.eye(2)}
    steps(adata, labels="Subclass")
    before = slots(adata)
    with pytest.raises(ValueError, match="key_added"):
        hgw.tl.niche_clusters(adata, n_clusters=2, key_added=name)
    assert slots(adata) == before
    pd.testing.assert_frame_equal(adata.obs[cohort.obs.columns], cohort.obs)


def test_a_stored_graph_that_subsampling_has_thinned_is_not_the_default(cohort):
    adata = cohort[:1500].copy()
    sq.gr.spatial_neighbors_knn(adata)
    left = hgw.pp.lift_hypergraph(adata[adata.obsm["spatial"][:, 0] < 300], copy=True)
    assert left.uns["hypergraph"]["params"]["graph"] == "spatial_connectivities"
    with pytest.warns(UserWarning, match="subsampling"):
        thinned = hgw.pp.lift_hypergraph(adata[::2], copy=True)
    assert thinned.uns["hypergraph"]["params"]["graph"] == "voronoi"


def test_a_query_logged_at_another_total_gets_the_same_niches(cohort, reference):
    query = cohort[3000:].copy()
    expected = hgw.tl.transfer_niches(query, reference, copy=True).obs["niche"]
    sc.pp.normalize_total(query, target_sum=1e4)
    sc.pp.log1p(query)
    assert (hgw.tl.transfer_niches(query, reference, copy=True).obs["niche"] == expected).mean() > 0.99
    sc.pp.scale(query)
    with pytest.raises(ValueError, match="query's values are scaled"):
        hgw.tl.transfer_niches(query, reference)


@pytest.mark.parametrize("names", [["2", "1", "0"], ["0", "0", "2"], ["a", "b", "c"]])
def test_any_renaming_carries_over(cohort, reference, names):
    renamed, new = reference.copy(), dict(zip("012", names, strict=True))
    renamed.obs["niche"] = renamed.obs["niche"].astype(str).map(new)
    plain, named = (
        hgw.tl.transfer_niches(cohort[3000:], r, copy=True).obs["niche"] for r in (reference, renamed)
    )
    assert list(named) == [new[number] for number in plain]


def test_a_coarser_level_can_be_transferred_and_a_finer_one_cannot(cohort, reference):
    levels = hgw.tl.cut_niches(hgw.tl.cut_niches(reference, n_clusters=2, copy=True), n_clusters=5, copy=True)
    assert (
        hgw.tl.transfer_niches(cohort[3000:], levels, niche_key="niche_2", copy=True).obs["niche"].nunique()
        == 2
    )
    with pytest.raises(ValueError, match="splits the niches"):
        hgw.tl.transfer_niches(cohort[3000:], levels, niche_key="niche_5", copy=True)


def test_a_query_of_one_domain_keeps_its_niche(public_data):
    adata = ad.read_h5ad(public_data / "domains/merfish_hypothalamus.h5ad")
    is_new = adata.obs["section"] == "-0.24"
    others = hgw.tl.niches(adata[~is_new], library_key="section", labels="cell_type", n_clusters=8, copy=True)
    whole = hgw.tl.transfer_niches(adata[is_new], others, copy=True)
    part = hgw.tl.transfer_niches(adata[is_new & (adata.obs["domain"] == "PVT")], others, copy=True)
    assert (part.obs["niche"] == whole.obs["niche"][part.obs_names]).mean() > 0.8
