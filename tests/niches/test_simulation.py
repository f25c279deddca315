import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hgw.datasets import simulate_tissue


def test_the_seed_decides_everything():
    one, again = (
        simulate_tissue(3000, n_genes=900, rng=4),
        simulate_tissue(3000, n_genes=900, rng=4, sparse=True, n_jobs=1),
    )
    assert_array_equal(one.X, again.X.toarray())
    pd.testing.assert_frame_equal(one.obs, again.obs)
    assert (simulate_tissue(3000, n_genes=900, rng=5).X != one.X).any()


def test_labels_nest_and_only_plaques_follow_the_stage():
    obs = simulate_tissue(60_000, n_sections=12, n_donors=6, n_types=(3, 24, 137)).obs
    for inner, outer in [
        ("Supertype", "Subclass"),
        ("Subclass", "Class"),
        ("section", "donor"),
        ("donor", "stage"),
    ]:
        assert obs.groupby(inner, observed=True)[outer].nunique().max() == 1
    assert obs[["Class", "Subclass", "Supertype", "section", "donor"]].nunique().tolist() == [
        3,
        24,
        137,
        12,
        6,
    ]
    shares = pd.crosstab(obs["stage"], obs["domain"], normalize="index")
    assert shares["plaque"].tolist() == pytest.approx([0, 0.06, 0.12], abs=0.02)
    assert shares["islet"].tolist() == pytest.approx([0.055] * 3, abs=0.012)


@pytest.mark.parametrize("batch_effect", [0, 0.5])
def test_the_batch_effect_has_the_size_asked_for(batch_effect):
    adata = simulate_tissue(20_000, n_genes=150, n_sections=2, n_donors=1, batch_effect=batch_effect)
    means = adata.to_df().groupby(adata.obs["section"], observed=True).mean()
    assert np.log(means.iloc[0] / means.iloc[1]).std() / np.sqrt(2) == pytest.approx(batch_effect, abs=0.06)


@pytest.mark.parametrize(
    "arguments", [{"n_cells": 1}, {"n_donors": 9}, {"n_types": (5, 3, 9)}, {"batch_effect": -1}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        simulate_tissue(**arguments)
