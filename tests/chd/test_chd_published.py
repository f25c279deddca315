"""The published method, against the dense formulas and the authors' own numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import Matern

import hgw
from chd.chd_systems import algebraic, ancestors, as_adata, chain, independent, kernels
from hgw.kernels import Gaussian, Linear, Quadratic, Sklearn

PUBLISHED = {"kernel_chooser": "min_noise", "ancestor_chooser": "max_increment"}


def last_level(levels):
    return levels["kernel"].iloc[-1]


def gaussian_term(x, length):
    return np.prod(1 + np.exp(-((x[:, None] - x) ** 2) / (2 * length**2)), axis=2)


FORMULAS = {
    "linear": (0.3 * Linear(), lambda x: 1 + 0.3 * x @ x.T),
    "quadratic alone": (0.2 * Quadratic(), lambda x: 1 + 0.2 * (x @ x.T) ** 2),
    "quadratic": (2 * Linear() + 0.5 * Quadratic(), lambda x: 1 + 2 * x @ x.T + 0.5 * (x @ x.T) ** 2),
    "gaussian": (
        Linear() + 0.1 * Quadratic() + 0.4 * Gaussian(1.5),
        lambda x: 1 + x @ x.T + 0.1 * (x @ x.T) ** 2 + 0.4 * gaussian_term(x, 1.5),
    ),
    "sklearn": (Linear() + 2 * Sklearn(Matern()), lambda x: 1 + x @ x.T + (2 * Matern()(x) if x.size else 0)),
}


def curved(seed, n):
    x = np.random.default_rng(seed).standard_normal((n, 5))
    x[:, 0] = x[:, 1] * x[:, 2] + np.sin(x[:, 3]) + 0.3 * x[:, 0]
    return as_adata(3 * x + 7), (x - x.mean(axis=0)) / x.std(axis=0)


def check_path(name, seed, n, gamma, clusters=None):
    kernel, formula = FORMULAS[name]
    adata, x = curved(seed, n)
    options = {"kernel_chooser": last_level, "ancestor_chooser": "max_increment", "clusters": clusters}
    hgw.tl.chd(adata, targets="0", kernel=kernel, gamma=gamma, **options)
    path, y = hgw.get.chd_path(adata, "0"), x[:, 0]
    assert list(path["n_candidates"]) == list(range(3 if clusters else 4, 0, -1))
    for step in path.itertuples():
        units = {unit: [int(gene) for gene in unit.split("/")] for unit in step.activations}
        genes = [gene for unit in units.values() for gene in unit]
        matrix = formula(x[:, genes])
        a = np.linalg.solve(matrix + gamma * np.eye(n), y)
        assert step.noise == pytest.approx(gamma * a @ a / (y @ a), abs=1e-8)
        expected = {
            unit: a @ (matrix - formula(x[:, [gene for gene in genes if gene not in own]])) @ a / (y @ a)
            for unit, own in units.items()
        }
        assert step.activations == pytest.approx(expected, abs=1e-8)
        assert step.removed == min(expected, key=expected.get)


@given(st.sampled_from(list(FORMULAS)), st.integers(0, 999), st.integers(12, 80), st.floats(0.01, 100))
def test_noise_and_activations_follow_the_dense_formulas(name, seed, n, gamma):
    check_path(name, seed, n, gamma)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_cluster_is_pruned_as_one(name):
    check_path(name, 0, 60, 2.0, clusters=[["1", "4"]])


@pytest.mark.parametrize("name", ["linear", "quadratic", "gaussian"])
def test_gamma_and_the_z_interval(name):
    kernel, formula = FORMULAS[name]
    adata, x = curved(1, 100)
    hgw.tl.chd(adata, targets="0", kernel=kernel, **PUBLISHED)
    level = adata.uns["chd"]["levels"].iloc[-1]
    eigenvalues, vectors = np.linalg.eigh(formula(x[:, 1:]))

    def noise(y, gamma):
        left = gamma / (gamma + eigenvalues)
        return (y @ vectors) ** 2 @ left**2 / ((y @ vectors) ** 2 @ left)

    if name == "gaussian":  # of full rank
        assert level["gamma"] == pytest.approx(np.median(eigenvalues))
    else:
        assert level["noise"] == pytest.approx(
            min(noise(x[:, 0], g) for g in np.logspace(-6, 6, 3000)), abs=1e-5
        )
    null = noise(np.random.default_rng(0).standard_normal((20_000, 100)), level["gamma"])
    assert np.mean(null < level["z_low"]) == pytest.approx(0.05, abs=0.015)
    assert np.mean(null > level["z_high"]) == pytest.approx(0.05, abs=0.015)


def test_the_reference_run(public_data):
    reference = json.loads((public_data / "chd/sachs_reference_run.json").read_text())
    table = pd.read_csv(public_data / "chd/SachsData.csv").iloc[reference["row_indices"]]
    adata = as_adata(table.set_axis(reference["names"], axis=1))
    hgw.tl.chd(adata, kernel=2 * Linear() + Quadratic(), **PUBLISHED)
    assert sorted(hgw.get.chd_edges(adata)[["source", "target"]].to_numpy().tolist()) == sorted(
        reference["edges"]
    )
    for level in adata.uns["chd"]["levels"].itertuples():
        expected = reference["targets"][level.target]["kernels"][level.kernel]
        assert level.noise == pytest.approx(expected["noise"], abs=1e-8)
        assert [level.z_low, level.z_high] == pytest.approx(expected["Z"], abs=0.003)
    for target, expected in reference["targets"].items():
        path = hgw.get.chd_path(adata, target)
        assert kernels(adata)[target] == expected["chosen_kernel"]
        assert list(path["removed"]) == expected["pruning_order"]
        assert list(path["noise"]) == pytest.approx([step["noise"] for step in expected["steps"]], abs=1e-8)
        assert path["activations"][0] == pytest.approx(expected["steps"][0]["activations"], abs=1e-8)
        assert path["chosen"].idxmax() == expected["chosen_step"]


def test_thresholds_take_the_first_level_and_the_smallest_set():
    adata = algebraic(3, n=300)
    options = {"kernel_chooser": "threshold", "ancestor_chooser": "threshold", "targets": ["x1", "w3"]}
    hgw.tl.chd(adata, kernel=Linear() + Quadratic(), **options)
    assert ancestors(adata) == {"x1": {"w1", "w2"}, "w3": set()}
    assert kernels(adata) == {"x1": "quadratic"}
    adata, _ = chain(length=5, link=0.95)
    for bound, expected in [(0.45, {"g1", "g3"}), (0.05, set())]:
        hgw.tl.chd(adata, kernel=Linear(), noise_threshold=bound, **options | {"targets": "g2"})
        assert ancestors(adata) == {"g2": expected}


def test_callables_choose_from_tables():
    adata, seen = independent("gaussian", 0, n_genes=5), []

    def keep_three(path):
        seen.append(path)
        return path.index[path["n_candidates"] == 3][0]

    hgw.tl.chd(
        adata,
        targets="0",
        kernel=Linear() + Quadratic(),
        kernel_chooser=last_level,
        ancestor_chooser=keep_three,
    )
    assert len(ancestors(adata)["0"]) == 3
    assert kernels(adata) == {"0": "quadratic"}
    pd.testing.assert_frame_equal(seen[0], hgw.get.chd_path(adata, "0")[seen[0].columns], check_names=False)
    for choosers in [(lambda _: None, keep_three), (last_level, lambda _: None)]:
        hgw.tl.chd(adata, kernel=Linear(), kernel_chooser=choosers[0], ancestor_chooser=choosers[1])
        assert hgw.get.chd_edges(adata).empty


@pytest.mark.parametrize("option", PUBLISHED)
def test_a_published_chooser_works_with_a_calibrated_one(option):
    adata = algebraic(3, n=300)
    hgw.tl.chd(adata, targets="x1", kernel=Linear() + Quadratic(), **{option: PUBLISHED[option]})
    assert ancestors(adata) == {"x1": {"w1", "w2"}}


def test_published_choosers_on_screened_candidates():
    adata = independent("gaussian", 0, n=400, n_genes=40)
    adata.X[:, 0] = adata.X[:, 17] * adata.X[:, 33] + 0.1 * adata.X[:, 0]
    hgw.tl.chd(adata, targets="0", kernel=Linear() + Quadratic(), max_candidates=12, **PUBLISHED)
    assert ancestors(adata) == {"0": {"17", "33"}}
    assert len(hgw.get.chd_path(adata, "0")) == 12


def test_kernels_are_immutable_values():
    kernel = 0.1 * Linear() + Quadratic() * 0.01
    assert repr(kernel + Gaussian(2)) == "0.1 * Linear() + 0.01 * Quadratic() + Gaussian(length_scale=2)"
    assert 2 * kernel == 0.2 * Linear() + 0.02 * Quadratic()
    assert np.float64(2) * Linear() == Linear() * 2 != Linear()
    assert (Linear() + Quadratic()) + Gaussian() == Linear() + (Quadratic() + Gaussian())
    assert len({Sklearn(Matern()), Sklearn(Matern()), Linear(), Quadratic()}) == 3
    with pytest.raises(AttributeError):
        Linear().scale = 2
    for bad in (0, -1, np.nan, np.inf):
        with pytest.raises(ValueError, match="scale"):
            bad * Linear()
        with pytest.raises(ValueError, match="length_scale"):
            Gaussian(bad)
    for build in (lambda: Linear() * Linear(), lambda: Linear() + 1, lambda: Sklearn(Matern)):
        with pytest.raises(TypeError):
            build()
