"""After any sequence of calls, edits, subsets and saves, a read equals a fresh result or names the call to make."""

import io
import warnings
from functools import cache

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from pandas.testing import assert_frame_equal

import hgw

COHORT = {"condition_key": "stage", "donor_key": "donor"}
FEATURES = {"labels": "Class", "features": ["mean", "composition"], "normalize": "total"}  # as in `tl.niches`
SCALES = [0, 1]


@cache
def start():
    adata = hgw.datasets.simulate_tissue(720, n_genes=8, n_sections=6, n_stages=2, n_layers=3, islets=False)
    hgw.tl.niches(adata, library_key="section", labels="Class", n_clusters=3, method="kmeans")
    hgw.tl.niche_features(adata, **FEATURES)
    hgw.tl.hyperedge_wavelets(adata, scales=SCALES)
    hgw.tl.niche_abundance(adata, **COHORT)
    hgw.tl.name_niches(adata)
    return adata


@cache
def transformed(names, k):
    """Return the features and the first band of these cells, computed afresh."""
    cells = start()[list(names)].copy()
    fresh = ad.AnnData(cells.X, obs=cells.obs[["section", "Class"]].copy(), var=cells.var)
    fresh.obsm["spatial"] = cells.obsm["spatial"]
    hgw.pp.lift_hypergraph(fresh, k, library_key="section")
    hgw.tl.niche_features(fresh, **FEATURES)
    hgw.tl.hyperedge_wavelets(fresh, scales=SCALES)
    return hgw.get.niche_features(fresh), hgw.get.wavelet_band(fresh, 0)


def attempt(call, *arguments, **options):
    """Return what the call does, or `None` if it is refused with the name of the call to make first."""
    try:
        return call(*arguments, **options)
    except (KeyError, ValueError) as error:
        if "Run `hgw." not in str(error):
            raise
    return None


class Analysis(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
        self.quiet.__enter__()
        self.adata, self.own_columns = start().copy(), []
        self.lifted_cells = self.adata.n_obs

    def teardown(self):
        self.quiet.__exit__()

    def own(self, column):
        self.own_columns.append(self.adata.obs[column].astype(str))

    @rule(n_clusters=st.integers(2, 4), transfer=st.booleans())
    def find_niches(self, n_clusters, transfer):
        before = self.adata.obs["niche"].astype(str)
        if transfer:
            hgw.tl.transfer_niches(self.adata, start(), library_key="section")
        else:
            options = {"labels": "Class", "n_clusters": n_clusters, "method": "kmeans"}
            hgw.tl.niches(self.adata, library_key="section", **options)
        self.lifted_cells = self.adata.n_obs
        if pd.crosstab(before, self.adata.obs["niche"]).astype(bool).sum().max() > 1:
            assert not {"niche_name", "niche_patch"} & set(self.adata.obs)

    @rule(k=st.integers(1, 2))
    def lift(self, k):
        hgw.pp.lift_hypergraph(self.adata, k, library_key="section")
        self.lifted_cells = self.adata.n_obs

    @rule(store=st.booleans())
    def transform(self, store):
        attempt(hgw.tl.niche_features, self.adata, **FEATURES, store=store)
        attempt(hgw.tl.hyperedge_wavelets, self.adata, scales=SCALES)

    @rule()
    def describe(self):
        attempt(hgw.tl.name_niches, self.adata)
        attempt(hgw.tl.niche_patches, self.adata)
        attempt(hgw.tl.cut_niches, self.adata, n_clusters=2)

    @rule()
    def name_in_place(self):
        column = self.adata.obs["niche"].astype(str)
        self.own_columns = [own for own in self.own_columns if not own[column.index].equals(column)]
        hgw.tl.name_niches(self.adata, key_added="niche")

    @rule()
    def test(self):
        hgw.tl.niche_abundance(self.adata, **COHORT)
        hgw.get.niche_abundance(self.adata)

    @rule(edit=st.sampled_from(["merge", "swap", "annotate"]))
    def edit_niches(self, edit):
        niches = self.adata.obs["niche"].astype(str)
        self.own_columns = [own for own in self.own_columns if not own[niches.index].equals(niches)]
        first, *_, last = [*sorted(set(niches)), max(niches)]
        new = {"merge": {first: last}, "swap": {first: last, last: first}, "annotate": {first: f"my {first}"}}
        self.adata.obs["niche"] = niches.replace(new[edit]).astype("category")
        if edit == "annotate":
            self.own("niche")

    @rule()
    def reverse_stages(self):
        stages = self.adata.obs["stage"]
        self.adata.obs["stage"] = stages.cat.reorder_categories(stages.cat.categories[::-1])

    @rule(seed=st.integers(0, 9), share=st.sampled_from([1, 0.9]))
    def subset_and_shuffle(self, seed, share):
        order = np.random.default_rng(seed).permutation(self.adata.n_obs)
        self.adata = self.adata[order[: int(share * len(order))]].copy()

    @rule()
    def save(self):
        with h5py.File(io.BytesIO(), "w") as file:
            ad.io.write_elem(file, "adata", self.adata)
            self.adata = ad.io.read_elem(file["adata"])

    @invariant()
    def a_test_is_fresh_or_refused(self):
        if (table := attempt(hgw.get.niche_abundance, self.adata)) is not None:
            fresh = ad.AnnData(obs=self.adata.obs[["niche", "stage", "donor"]].copy())
            hgw.tl.niche_abundance(fresh, **COHORT)
            tables = (one.set_index("niche").sort_index() for one in (table, hgw.get.niche_abundance(fresh)))
            assert_frame_equal(*tables)

    @invariant()
    def features_and_bands_are_fresh_or_refused(self):
        if self.adata.n_obs != self.lifted_cells:  # a cell keeps the values that it had in the whole tissue
            return
        features, band = (
            attempt(hgw.get.niche_features, self.adata),
            attempt(hgw.get.wavelet_band, self.adata, 0),
        )
        k = int(self.adata.uns["hypergraph"]["params"]["k"])
        for read, expected in zip([features, band], transformed(tuple(self.adata.obs_names), k), strict=True):
            if read is not None:
                assert_frame_equal(read, expected.set_axis(self.adata.obs_names), atol=1e-4)

    @invariant()
    def names_follow_the_niches_or_are_refused(self):
        if "niche_name" in self.adata.obs and self.adata.n_obs == start().n_obs:
            usable = attempt(hgw.get.niche_enrichment, self.adata, niche_key="niche_name") is not None
            pairs = self.adata.obs[["niche", "niche_name"]].drop_duplicates()
            assert not usable or (pairs["niche"].is_unique and pairs["niche_name"].is_unique)

    @invariant()
    def the_users_labels_are_kept(self):
        obs = self.adata.obs.filter(like="niche").astype(str)
        for own in self.own_columns:
            assert any(own[obs.index].equals(obs[column]) for column in obs)


TestAnalysis = Analysis.TestCase
TestAnalysis.settings = settings(max_examples=12, stateful_step_count=12)
