import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hgw


def test_enrichment_matches_a_crosstab(tissue):
    table = hgw.get.niche_enrichment(tissue)
    obs = tissue.obs.dropna(subset=["niche", "cell_type"])
    counts = pd.crosstab(obs["niche"], obs["cell_type"])
    assert len(table) == counts.size
    for row in table.itertuples():
        n, size = counts.loc[row.niche, row.cell_type], counts.loc[row.niche].sum()
        overall = (obs["cell_type"] == row.cell_type).mean()
        assert (row.n_cells, row.share, row.share_overall) == pytest.approx((n, n / size, overall))
        assert row.log2_enrichment == pytest.approx(np.log2((n + 1) / (size * overall + 1)))
        means = (obs["cell_type"] == row.cell_type).groupby(
            [obs["section"], obs["niche"] == row.niche], observed=True
        )
        means = means.mean().unstack().dropna()
        assert (row.n_sections, row.n_sections_enriched) == (len(means), (means[True] > means[False]).sum())
    assert table.groupby("niche", observed=True)["log2_enrichment"].is_monotonic_decreasing.all()


def test_proportions_count_like_labels(tissue):
    tissue.obsm["shares"] = pd.get_dummies(tissue.obs["cell_type"]).astype(float)
    pd.testing.assert_frame_equal(
        hgw.get.niche_enrichment(tissue, labels="shares"), hgw.get.niche_enrichment(tissue), check_dtype=False
    )


def test_labels_default_to_the_finest_readable_level_of_the_features():
    adata = hgw.datasets.simulate_tissue(2000, n_sections=1, n_genes=5, n_types=(3, 24, 137))
    adata.obs = adata.obs.rename(columns={"Subclass": "Middle"})
    with pytest.raises(ValueError, match=r"Pass `labels`.*'Middle'"):
        hgw.get.niche_enrichment(adata, niche_key="domain")
    hgw.tl.niches(adata, labels=["Class", "Middle", "Supertype"], n_clusters=3, key_added="mine")
    hgw.tl.cut_niches(adata, n_clusters=2, niche_key="mine")
    assert set(hgw.get.niche_enrichment(adata, niche_key="mine_2")["cell_type"]) == set(adata.obs["Middle"])


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_markers_match_scanpy_and_pandas(tissue, store):
    import scanpy as sc

    stored = ad.AnnData(store(tissue.X), obs=tissue.obs, var=tissue.var)
    table = hgw.get.niche_markers(stored, n_genes=None, library_key="section").set_index(["niche", "gene"])
    sc.pp.normalize_total(tissue)
    sc.pp.log1p(tissue)
    known = tissue[tissue.obs["niche"].notna()].copy()
    values, obs = known.to_df().astype(float), known.obs
    sc.tl.rank_genes_groups(known, "niche", method="t-test", pts=True)
    for niche in obs["niche"].cat.categories:
        ours, inside = table.loc[niche].loc[values.columns], obs["niche"] == niche
        theirs = sc.get.rank_genes_groups_df(known, niche).set_index("names").loc[values.columns]
        fold = np.log2(np.expm1(ours["mean"]) / np.expm1(ours["mean_elsewhere"]))
        np.testing.assert_allclose(fold, theirs["logfoldchanges"], atol=1e-4)
        np.testing.assert_allclose(ours["share_expressing"], theirs["pct_nz_group"])
        np.testing.assert_allclose(ours["share_expressing_elsewhere"], theirs["pct_nz_reference"])
        a, b = values[inside], values[~inside]
        effect = (a.mean() - b.mean()) / np.sqrt((a.var(ddof=0) + b.var(ddof=0)) / 2)
        np.testing.assert_allclose(ours["effect"], effect, atol=1e-5)
        gaps = (
            a.groupby(obs["section"], observed=True).mean() - b.groupby(obs["section"], observed=True).mean()
        ).dropna()
        assert (ours["n_sections"] == len(gaps)).all()
        np.testing.assert_array_equal(ours["n_sections_higher"], (gaps > 0).sum())
    logged = hgw.get.niche_markers(tissue, n_genes=None).set_index(["niche", "gene"])
    np.testing.assert_allclose(logged.loc[table.index, "effect"], table["effect"], atol=1e-5)


def test_a_batch_effect_is_a_marker_in_no_section():
    section = np.repeat(["a", "b"], 100)
    niche = np.repeat(["x", "y", "x", "y"], [90, 10, 10, 90])
    values = np.column_stack([(section == "a") + 0.1, (niche == "x") + 0.1, np.full(200, 1000.1)])
    adata = ad.AnnData(values.astype(np.float32), var=pd.DataFrame(index=["batch", "real", "constant"]))
    adata.obs["section"], adata.obs["niche"] = section, niche
    table = hgw.get.niche_markers(adata, library_key="section", normalize=False)
    table = table[table["niche"] == "x"].set_index("gene")
    assert list(table.index) == ["real", "batch", "constant"]
    assert list(table["n_sections_higher"]) == [2, 0, 0]
    assert table.loc["constant", "effect"] == 0
    assert np.isfinite(table["effect"]).all()


def test_markers_over_many_blocks_and_from_disk(tissue, tmp_path):
    expected = hgw.get.niche_markers(tissue, n_jobs=1)
    tissue.write_h5ad(tmp_path / "tissue.h5ad")
    backed = ad.read_h5ad(tmp_path / "tissue.h5ad", backed="r")
    pd.testing.assert_frame_equal(hgw.get.niche_markers(backed, n_jobs=2), expected, rtol=1e-5)
    backed.file.close()


def test_markers_leave_out_probes_and_tell_namesakes_apart(tissue):
    tissue.var["symbol"] = ["A", "A", None, *tissue.var_names[3:]]
    third = tissue.var_names[2]
    tissue.var_names = [*tissue.var_names[:-1], "Blank-1"]
    genes = set(hgw.get.niche_markers(tissue, n_genes=None, gene_symbols="symbol")["gene"])
    assert len(genes) == 19
    assert {"A", "A-1", third} < genes


def test_markers_use_the_layer_of_the_features(tissue):
    expected = hgw.get.niche_markers(tissue)
    tissue.layers["counts"], tissue.X = tissue.X, tissue.X[::-1].copy()
    hgw.tl.niche_features(tissue, layer="counts", features="mean", store=False)
    pd.testing.assert_frame_equal(hgw.get.niche_markers(tissue), expected)


def test_one_niche_has_nothing_to_differ_from(tissue):
    tissue.obs["niche"] = "all"
    assert hgw.get.niche_markers(tissue)["effect"].isna().all()
    np.testing.assert_allclose(hgw.get.niche_enrichment(tissue)["log2_enrichment"], 0, atol=1e-12)
    assert hgw.get.niche_borders(tissue).empty
    assert hgw.get.niche_scales(tissue)["scale"].isna().all()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("niche_enrichment", {"labels": "celltype"}, "`labels`.*'cell_type'"),
        ("niche_enrichment", {"library_key": "slide"}, "`library_key`.*'section'"),
        ("niche_markers", {"n_genes": 0}, "`n_genes`"),
        ("niche_markers", {"genes": ["nope"]}, "`genes`"),
        ("niche_markers", {"genes": []}, "`genes` is empty"),
        ("niche_markers", {"normalize": "yes"}, "`normalize`"),
        ("niche_markers", {"gene_symbols": "name"}, "`gene_symbols`"),
        ("niche_scales", {"niche_key": "domains"}, "`niche_key`.*'domain'"),
        ("niche_borders", {"niche_key": "cell"}, "3,000 values"),
        ("niche_patches", {"min_cells": 0}, "`min_cells`"),
        ("niche_patches", {"niche_key": "nothing"}, "no cell has a niche"),
    ],
)
def test_bad_arguments_are_named(tissue, name, arguments, message):
    tissue.obs["cell"], tissue.obs["nothing"] = range(tissue.n_obs), np.nan
    with pytest.raises((KeyError, ValueError), match=message):
        getattr(hgw.get, name)(tissue, **arguments)


def test_the_hypothalamus_has_its_known_types_and_markers(public_data):
    adata = ad.read_h5ad(public_data / "domains" / "merfish_hypothalamus.h5ad")
    types = (
        hgw.get.niche_enrichment(adata, niche_key="domain")
        .groupby("niche", observed=True)["cell_type"]
        .first()
    )
    genes = hgw.get.niche_markers(adata, n_genes=3, niche_key="domain").groupby("niche", observed=True)[
        "gene"
    ]
    assert types["V3"] == "Ependymal"
    assert types["fx"].startswith("OD Mature")
    assert "Cd24a" in set(genes.get_group("V3"))
    assert "Mbp" in set(genes.get_group("fx"))
