"""How many niches there are, and that neither common nor rare ones are lost on the way."""

import anndata as ad
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

import hgw
from hgw._niches.cluster.evening import Evening, evened
from hgw._niches.cluster.number import Search
from oracles import agreement, cells_at


def with_scores(scores):
    numbers = np.arange(2, 2 + len(scores))
    price = Search(numbers, np.zeros(len(scores)), np.ones(len(scores))).score
    return Search(numbers, np.array(scores) - price, np.ones(len(scores)))


def test_a_clear_winner_is_chosen_and_a_plateau_gives_its_middle():
    assert with_scores([0, 0.5, 2, 1.5, 1, 0.5, 0]).chosen == 4
    for tilt in (-0.02, 0.02):
        assert with_scores([0, 0, 2 + tilt, 1.8, 1.9, 1.8, 2 - tilt, 0]).chosen == 6


def test_a_few_cells_less_hardly_move_the_number_of_cortical_layers(public_data):
    adata = ad.read_h5ad(public_data / "domains/visium_dlpfc.h5ad")
    hgw.tl.niches(adata, library_key="section")
    numbers = [adata.obs["niche"].nunique()]
    for seed in range(3):
        fewer = adata[np.random.default_rng(seed).random(adata.n_obs) > 0.01].copy()
        hgw.tl.niches(fewer, library_key="section")
        numbers.append(fewer.obs["niche"].nunique())
    assert 5 <= min(numbers) <= max(numbers) <= min(numbers) + 1


def test_five_kinds_of_rare_foci_leave_the_tissue_around_them_whole():
    random = np.random.default_rng(0)
    points = random.uniform(0, 1, (6000, 2))
    distance, focus = KDTree(random.uniform(0, 1, (10, 2))).query(points)
    domain = np.where(distance < 0.07, 1 + focus % 5, 0)
    changes = random.normal(size=(6, 100)) * (random.random((6, 100)) < 0.3) * (np.arange(6) > 0)[:, None]
    counts = random.poisson(np.exp(random.normal(size=100) + changes)[domain]).astype(np.float32)
    adata = cells_at(points, counts, section=["a"] * 6000, domain=domain)
    hgw.tl.niches(adata)
    assert adata.obs["niche"].nunique() == 6
    assert agreement(adata) > 0.85


@pytest.mark.parametrize("n_layers", [1, 2])
def test_more_niches_than_the_tissue_has_are_all_given_cells(n_layers):
    adata = hgw.datasets.simulate_tissue(3000, n_sections=1, n_layers=n_layers, islets=False, plaques=False)
    hgw.tl.niches(adata, n_clusters=7)
    sizes = adata.obs["niche"].value_counts()
    assert len(sizes) == 7
    assert sizes.min() > 30


@pytest.mark.parametrize("seed", range(5))
def test_evening_keeps_directions_and_the_order_of_distances(seed):
    random = np.random.default_rng(seed)
    points = (random.normal(size=(500, random.integers(8, 20))) + random.normal()).astype(np.float32)
    evening = Evening.fit(points)
    before, after = points - points.mean(axis=0), evened(points, evening)
    lengths = [np.linalg.norm(offsets, axis=1, keepdims=True) for offsets in (before, after)]
    assert 0.3 < evening.strength < 1
    assert_allclose(after / lengths[1], before / lengths[0], atol=1e-4)
    assert_allclose(lengths[1], lengths[0] ** (1 - evening.strength), rtol=1e-4)
    assert Evening.fit(points[:, :3]) is None
