"""Results go out of date with what they were made from, and replace nothing but themselves."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import hgw
from oracles import slots

COHORT = {"condition_key": "stage", "donor_key": "donor"}
DERIVED = {"niche_name", "niche_patch", "niche_2", "niche_2_name"}


@pytest.fixture(scope="module")
def cells():
    return hgw.datasets.simulate_tissue(
        1800, n_genes=20, n_sections=6, n_layers=3, islets=False, plaques=False
    )


def fit(adata, n_clusters=3, **arguments):
    hgw.tl.niches(adata, library_key="section", labels="Class", n_clusters=n_clusters, **arguments)
    return adata


@pytest.fixture(scope="module")
def analysed(cells):
    adata = fit(cells.copy())
    hgw.tl.niche_abundance(adata, **COHORT)
    hgw.tl.name_niches(adata)
    hgw.tl.niche_patches(adata)
    hgw.tl.cut_niches(adata, n_clusters=2)
    hgw.tl.name_niches(adata, niche_key="niche_2")
    return adata


@pytest.fixture
def adata(analysed):
    return analysed.copy()


def with_column(adata, name, values):
    adata.obs[name] = values
    return adata


EDITS = {
    "refit": lambda a: fit(a, 4),
    "transfer": lambda a: hgw.tl.transfer_niches(a, fit(a.copy(), 2), library_key="section", copy=True),
    "merge": lambda a: with_column(a, "niche", a.obs["niche"].astype(str).replace("1", "0")),
    "renumber": lambda a: with_column(a, "niche", a.obs["niche"].cat.rename_categories(["1", "0", "2"])),
    "shuffle": lambda a: with_column(a, "niche", np.random.default_rng(0).permutation(a.obs["niche"])),
    "drop donors": lambda a: a[a.obs["donor"] != a.obs["donor"].iloc[0]],
    "drop a cell": lambda a: a[1:],
    "reverse": lambda a: with_column(
        a, "stage", a.obs["stage"].cat.reorder_categories(a.obs["stage"].cat.categories[::-1])
    ),
    "unorder": lambda a: with_column(a, "stage", a.obs["stage"].cat.as_unordered()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_test_of_other_labels_is_not_returned(adata, edit):
    edited = EDITS[edit](adata)
    for read in (hgw.get.niche_abundance, hgw.pl.niche_abundance):
        with pytest.raises(ValueError, match=r"Run `hgw.tl.niche_abundance` again"):
            read(edited)


def test_a_test_outlives_what_it_does_not_depend_on(adata, saved_and_read):
    before = hgw.get.niche_abundance(adata)
    fit(adata)
    assert set(adata.obs) >= DERIVED
    hgw.pp.lift_hypergraph(adata, 3, library_key="section")
    adata.obs["donor"] = adata.obs["donor"].astype(str)
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs), :5]
    assert_frame_equal(hgw.get.niche_abundance(saved_and_read(shuffled)), before)
    hgw.tl.niche_abundance(adata, **COHORT)
    assert_frame_equal(hgw.get.niche_abundance(adata), before)


def test_annotations_go_with_their_niches(adata):
    adata.uns["niche_name_colors"] = ["red", "green", "blue"]
    fit(adata, 4)
    assert not (DERIVED | {"niche_name_colors"}) & {*adata.obs, *adata.uns}


def test_annotations_serve_a_subset_but_not_niches_that_were_merged(adata):
    half = adata[adata.obs["stage"] == adata.obs["stage"].iloc[0]]
    assert set(hgw.get.niche_enrichment(half, niche_key="niche_name")["niche"]) == set(half.obs["niche_name"])
    EDITS["merge"](adata)
    with pytest.raises(ValueError, match=r"Run `hgw.tl.name_niches` again"):
        hgw.get.niche_enrichment(adata, niche_key="niche_name")
    with pytest.raises(ValueError, match=r"Run `hgw.tl.niche_patches` again"):
        hgw.pl.niche_map(adata, color="niche_patch")


@pytest.mark.parametrize("use_rep", ["niche_features", "own"])
def test_nothing_is_read_from_an_earlier_lift(adata, use_rep):
    adata.obsm["own"] = adata.X[:, :3]
    hgw.tl.niche_features(adata, features="mean")
    hgw.tl.hyperedge_wavelets(adata, use_rep=use_rep, scales=[0, 1])
    hgw.pp.lift_hypergraph(adata, 2, library_key="section")
    with pytest.raises(ValueError, match=r"Run `hgw.tl.niche_features` again"):
        hgw.get.niche_features(adata)
    for read in (
        lambda: hgw.get.wavelet_band(adata, 0),
        lambda: hgw.tl.niche_clusters(adata, n_clusters=2, use_rep="X_wavelets"),
        lambda: hgw.metrics.vendi_score(adata, use_rep="X_wavelets"),
    ):
        with pytest.raises(ValueError, match=r"Run `hgw.tl.hyperedge_wavelets` again"):
            read()


def test_a_lift_is_not_used_with_other_sections(adata):
    adata.obs["section"] = adata.obs["section"].cat.rename_categories(lambda name: f"slide {name}")
    hgw.tl.niche_features(adata, features="mean")
    adata.obs["section"] = adata.obs["stage"]
    with pytest.raises(ValueError, match=r"Run `hgw.pp.lift_hypergraph` again"):
        hgw.tl.niche_features(adata, features="mean")


def test_gene_hypergraphs_go_out_of_date_with_their_groups_and_still_predict(adata):
    hgw.tl.chd(adata, genes=adata.var_names[:4], groupby="niche", kernel=hgw.kernels.Linear())
    expected = hgw.tl.chd_predict(adata, reference=adata)
    assert_frame_equal(hgw.tl.chd_predict(adata, reference=adata[:5]), expected)
    with pytest.raises(ValueError, match=r"Run `hgw.tl.chd` again"):
        hgw.get.chd_edges(fit(adata, 2))


def test_names_given_in_place_reach_the_table(adata):
    before, names = hgw.get.niche_abundance(adata), list(adata.obs["niche_name"].cat.categories)
    hgw.tl.name_niches(adata, key_added="niche")
    assert_frame_equal(hgw.get.niche_abundance(adata), before.assign(niche=names))
    assert list(hgw.get.niche_abundance(adata, by="donor")["niche"][:3]) == names
    assert "niche_original" not in fit(adata, 2).obs


def test_a_users_columns_are_kept_with_their_colours(cells):
    adata = cells.copy()
    adata.obs["niche"], adata.obs["niche_name"] = adata.obs["domain"], adata.obs["Class"]
    adata.obs["niche_original"], adata.uns["niche_colors"] = 1, ["red", "green", "blue"]
    with pytest.warns(UserWarning, match="kept as 'niche_original_original'"):
        fit(adata)
    with pytest.warns(UserWarning, match="kept as 'niche_name_original'"):
        hgw.tl.name_niches(adata)
    assert_array_equal(adata.obs["niche_original_original"], cells.obs["domain"])
    assert_array_equal(adata.obs["niche_name_original"], cells.obs["Class"])
    assert adata.uns["niche_original_original_colors"] == ["red", "green", "blue"]
    assert "niche_colors" not in adata.uns


@pytest.mark.parametrize("column", ["niche", "niche_name"])
@pytest.mark.parametrize("step", [1, 2])
def test_labels_edited_by_hand_are_the_users(adata, column, step):
    adata = adata[::step].copy()
    adata.obs[column] = edited = adata.obs[column].cat.rename_categories(["islet", "duct", "acinar"])
    with pytest.warns(UserWarning, match=f"kept as '{column}_original'"):
        fit(adata, 4)
    assert_array_equal(adata.obs[f"{column}_original"], edited)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: fit(a, key_added="pca"),
        lambda a: fit(a, key_added="niche_leaf"),
        lambda a: fit(a, key_added="niche_name"),
        lambda a: hgw.tl.niche_embedding(a, key_added="spatial"),
        lambda a: hgw.tl.niche_phate(a, n_fit=100, key_added="X_pca"),
        lambda a: hgw.tl.niche_features(a, key_added="X_niche"),
        lambda a: hgw.pp.lift_hypergraph(a, library_key="section", key_added="spatial"),
        lambda a: hgw.tl.chd(a, key_added="niche"),
        lambda a: hgw.tl.cut_niches(a, n_clusters=2, key_added="section"),
        lambda a: hgw.tl.niche_patches(a, key_added="niche_confidence"),
        lambda a: hgw.tl.niche_abundance(a, **COHORT, key_added="hypergraph"),
    ],
)
def test_what_belongs_to_another_is_refused(adata, call):
    adata.obsm["X_pca"], adata.obsp["spatial_connectivities"] = (
        adata.X[:, :5],
        adata.obsp["hypergraph_connectivities"],
    )
    before = slots(adata)
    with pytest.raises(ValueError, match="Choose another `key_added`"):
        call(adata)
    assert slots(adata) == before


def test_two_fits_stay_whole_in_either_order(cells):
    adata = fit(cells.copy(), 2, key_added="wide", k=2)
    wide = hgw.tl.transfer_niches(cells, adata, library_key="section", niche_key="wide", copy=True).obs[
        "niche"
    ]
    assert len(hgw.get.niche_borders(adata, niche_key="domain")) == 6
    fit(adata)
    again = hgw.tl.transfer_niches(cells, adata, library_key="section", niche_key="wide", copy=True)
    assert_array_equal(again.obs["niche"], wide)
    assert again.uns["hypergraph"]["params"]["k"] == 2


def test_a_store_that_another_result_reads_is_not_overwritten(adata, tmp_path):
    store = {"zarr_store": tmp_path / "bands.zarr", "overwrite": True}
    hgw.tl.hyperedge_wavelets(adata, scales=[0, 1], **store)
    with pytest.raises(FileExistsError, match="'X_wavelets'"):
        hgw.tl.hyperedge_wavelets(adata, scales=[0, 2], key_added="X_other", **store)
    hgw.tl.hyperedge_wavelets(adata.copy(), scales=[0, 2], **store)
    with pytest.raises(ValueError, match="has been overwritten"):
        hgw.get.wavelet_band(adata, 0)


@pytest.mark.parametrize("uns_merge", [None, "same", "first"])
def test_separate_fits_are_not_analysed_as_one(cells, uns_merge):
    joined = ad.concat([fit(cells[:900].copy()), fit(cells[900:].copy())], uns_merge=uns_merge)
    for call in (hgw.tl.niche_clusters, hgw.tl.niche_phate, lambda a: hgw.tl.niche_abundance(a, **COHORT)):
        with pytest.raises(ValueError, match=r"Run `hgw.tl.niches` again"):
            call(joined)


def test_a_fit_can_be_joined_with_what_it_labelled_and_fitted_again(cells, analysed):
    reference = fit(cells[:900].copy())
    query = hgw.tl.transfer_niches(cells[900:], reference, library_key="section", copy=True)
    joined = ad.concat([reference, query])
    hgw.tl.niche_abundance(joined, **COHORT)
    assert hgw.tl.niche_clusters(joined, n_clusters=2, copy=True).obs["niche"].nunique() == 2
    assert_array_equal(fit(joined).obs["niche"], analysed.obs["niche"])


def test_text_conditions_stay_current_when_saving_makes_them_categories(adata, saved_and_read):
    adata.obs["week"] = np.where(adata.obs["donor"].cat.codes < 3, "week 2", "week 10")
    hgw.tl.niche_abundance(adata, condition_key="week", donor_key="donor")
    read = saved_and_read(adata)
    assert isinstance(read.obs["week"].dtype, pd.CategoricalDtype)
    assert_frame_equal(hgw.get.niche_abundance(read), hgw.get.niche_abundance(adata))
