import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal

import hgw
from oracles import agreement, slots


@pytest.fixture(scope="module")
def cohort():
    adata = hgw.datasets.simulate_tissue(12_000, n_sections=4, n_stages=2, batch_effect=0.4)
    is_new = adata.obs["section"] == "section 4"
    reference = hgw.tl.niches(
        adata[~is_new].copy(), library_key="section", labels="Subclass", n_clusters=6, copy=True
    )
    return reference, adata[is_new].copy()


@pytest.fixture
def reference(cohort):
    return cohort[0].copy()


@pytest.fixture
def query(cohort):
    return cohort[1].copy()


def transferred(query, reference, **arguments):
    return hgw.tl.transfer_niches(query, reference, copy=True, **arguments)


def test_a_new_section_gets_the_references_niches_from_a_file(query, reference, saved_and_read):
    usual = reference.obs.groupby("niche", observed=True)["domain"].agg(lambda domains: domains.mode()[0])
    hgw.tl.transfer_niches(query, saved_and_read(reference))
    assert (usual[query.obs["niche"]].to_numpy() == query.obs["domain"].to_numpy()).mean() > 0.93
    assert query.obs["niche_novel"].mean() < 0.01
    assert_array_equal(saved_and_read(query).obs["niche_confidence"], query.obs["niche_confidence"])


def test_the_reference_is_given_its_own_niches(reference):
    again = transferred(reference, reference, library_key="section")
    assert (again.obs["niche"] == reference.obs["niche"]).mean() > 0.995
    with pytest.raises(ValueError, match="is the reference"):
        hgw.tl.transfer_niches(reference, reference, library_key="section")


def test_order_of_genes_and_types_extra_genes_and_logging_change_nothing(query, reference):
    expected = transferred(query, reference)
    extra = query[:, :5].copy()
    extra.var_names = list("abcde")
    other = ad.concat([extra, query[:, ::-1]], axis=1, merge="first")
    other.obs["kind"] = query.obs["Subclass"].astype(str)
    assert_allclose(
        transferred(other, reference, labels="kind").obsm["X_niche"], expected.obsm["X_niche"], atol=1e-5
    )
    sc.pp.normalize_total(query, target_sum=reference.uns["niche_features"]["target_total"])
    sc.pp.log1p(query)
    assert_allclose(transferred(query, reference).obsm["X_niche"], expected.obsm["X_niche"], atol=1e-3)


def test_missing_genes_and_labels_are_made_up_for_and_reported(query, reference):
    query = query[:, 20:].copy()
    del query.obs["Subclass"]
    with pytest.warns(UserWarning, match="lacks the reference's genes 'gene1'.*under 'Subclass'"):
        hgw.tl.transfer_niches(query, reference)
    assert list(query.uns["niche"]["missing_genes"]) == list(reference.var_names[:20])
    assert agreement(query) > 0.75


@pytest.mark.parametrize("strange", ["genes", "types"])
def test_a_patch_unlike_the_reference_is_flagged(query, reference, strange):
    distance = np.hypot(*(query.obsm["spatial"] - 400).T)
    if strange == "genes":
        query.X[distance < 120] = query.X[distance < 120][:, ::-1]
        hgw.tl.transfer_niches(query, reference)
    else:
        query.obs["Subclass"] = np.where(distance < 120, "tumour", query.obs["Subclass"])
        with pytest.warns(UserWarning, match="never seen the cell types 'tumour'"):
            hgw.tl.transfer_niches(query, reference)
    assert query.obs["niche_novel"][distance < 100].mean() > 0.95
    assert query.obs["niche_novel"][distance > 180].mean() < 0.02
    assert query.obs["niche_confidence"][query.obs["niche_novel"]].max() == 0


def test_names_and_colours_carry_over_even_when_reordered_or_merged(query, reference):
    numbers = transferred(query, reference).obs["niche"].astype(str)
    names = dict(zip("012345", "zyxwvv", strict=True))
    reference.obs["niche"] = reference.obs["niche"].astype(str).map(names).astype("category")
    reference.uns["niche_colors"] = ["red", "green", "blue", "black", "white"]
    hgw.tl.transfer_niches(query, reference)
    assert_array_equal(query.obs["niche"].astype(str), numbers.map(names))
    assert (
        dict(zip(query.obs["niche"].cat.categories, query.uns["niche_colors"], strict=True))["z"] == "white"
    )


def test_a_model_of_all_four_features_transfers(query, reference):
    hgw.pp.lift_hypergraph(reference, library_key="section")
    hgw.tl.niche_features(reference, labels=["Class", "Subclass"])
    hgw.tl.niche_clusters(reference, n_clusters=6, method="kmeans")
    with pytest.warns(UserWarning, match="'gene1'"):
        assert agreement(transferred(query[:, 1:].copy(), reference)) > 0.8


def test_unusable_pairs_are_refused(query, reference):
    query.var_names = query.var_names.str.upper()
    del query.obs["Subclass"]
    before = slots(query)
    with pytest.raises(ValueError, match=r"shares too little.*'gene1'"):
        hgw.tl.transfer_niches(query, reference)
    with pytest.raises(KeyError, match=r"hgw\.tl\.niches"):
        hgw.tl.transfer_niches(reference, query)
    hgw.tl.niche_embedding(reference, n_comps=4)
    with pytest.raises(ValueError, match="run again since"):
        hgw.tl.transfer_niches(query, reference)
    assert slots(query) == before


def test_a_left_out_merfish_section_does_about_as_well_as_in_a_joint_fit(public_data):
    adata = ad.read_h5ad(public_data / "domains/merfish_hypothalamus.h5ad")
    arguments = {"library_key": "section", "labels": "cell_type", "n_clusters": 8, "copy": True}
    is_new = adata.obs["section"] == "-0.14"
    query = transferred(adata[is_new].copy(), hgw.tl.niches(adata[~is_new].copy(), **arguments))
    assert agreement(query) > 0.9 * agreement(hgw.tl.niches(adata, **arguments)[is_new])
