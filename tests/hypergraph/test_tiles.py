"""The kernels on tiles, against NumPy and SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from hgw._hypergraph import tiles
from hgw._hypergraph.plan import make_plan

SEEDS, ROWS = st.integers(0, 2**32 - 1), st.integers(1, 300)


def random_tile(rng, n_rows, offset=0):
    tile = tiles.new_tile(n_rows)
    tile[:] = offset + rng.normal(size=tile.shape)
    return tile


@given(SEEDS, ROWS)
def test_a_flat_plan_sums_rows_of_any_size_and_a_narrowed_one_those_that_are_wanted(seed, n):
    rng = np.random.default_rng(seed)
    is_member = rng.random((n, n)) < rng.uniform(0, 6, (n, 1)) / n
    is_member[rng.integers(n)] = True  # one hub, which may have more members than a byte counts
    plan = make_plan(sparse.csr_array(is_member), np.arange(n), np.arange(n))
    assert plan.is_flat
    values, scale, whole, part = random_tile(rng, n), np.float32(rng.random(n)), *map(tiles.new_tile, (n, n))
    tiles.sum_members(plan, values, scale, whole)
    assert_allclose(whole, scale[:, None] * (is_member @ np.float64(values)), atol=1e-4)
    wanted = rng.integers(n, size=1 + n // 5)
    part[:] = np.nan
    tiles.sum_members(plan.narrowed(wanted, n), values, scale, part)
    assert_array_equal(part[wanted], whole[wanted])
    assert n < 2 or np.isfinite(part[:, 0]).sum() == len(set(wanted))


@given(SEEDS, ROWS, st.integers(1, 32))
def test_products_and_moments_keep_their_precision_far_from_zero(seed, n, width):
    rng = np.random.default_rng(seed)
    tile, other, origin = (random_tile(rng, n_rows, 1000) for n_rows in (n, n, 1))
    weights, out, exact = random_tile(rng, width), tiles.new_tile(n), np.float64(tile)
    tiles.multiply_centred(tile, origin, weights, out)
    assert_allclose(out, (exact - origin)[:, :width] @ weights, atol=1e-4)
    mean, square, apart = tiles.column_moments(tile, other)
    assert_allclose(mean, exact.mean(axis=0), rtol=0, atol=1e-6)
    assert_allclose([square, apart], np.mean([exact**2, (exact - other) ** 2], axis=1), rtol=1e-5)
