import numpy as np
import pytest
from numpy.testing import assert_allclose

from hgw._hypergraph.logarithm import scale_and_log


@pytest.mark.parametrize("width", [1, 32, 45])
def test_the_logarithm_is_numpys_to_the_last_digits(width):
    spread = np.concatenate([[0], np.geomspace(1e-30, 1e37, 20_000), np.linspace(0, 8, 20_000)])
    values = np.resize(spread, (len(spread) // width, width)).astype(np.float32)
    factors = np.random.default_rng(0).uniform(0.1, 10, len(values)).astype(np.float32)
    expected = np.log1p(values * factors[:, None].astype(float))
    scale_and_log(values, factors)
    assert_allclose(values, expected, rtol=5e-7)


def test_what_has_no_finite_logarithm_is_nan():
    values = np.array([[np.nan, np.inf, -1, -3, -0.5]], np.float32)
    scale_and_log(values, np.ones(1, np.float32))
    assert_allclose(values[0], [np.nan] * 4 + [np.log(0.5)], rtol=5e-7)
