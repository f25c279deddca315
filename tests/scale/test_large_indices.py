"""Offsets past 2^31, in sparse files whose untouched pages take no space."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from hgw._hypergraph import lift, plan, tiles


def test_tiles_are_read_and_written_past_two_billion_values(tmp_path):
    matrix = np.asarray(np.memmap(tmp_path / "matrix", np.float32, "w+", shape=(2**21 + 2, 2**11)))
    rows, tile, read = np.array([2**21 + 1, 2**20]), tiles.new_tile(2), tiles.new_tile(2)
    tile[:] = np.arange(64).reshape(2, 32)
    tiles.write_columns(tile, None, np.ones(2, np.float32), matrix, rows, 2000, 2032)
    tiles.read_columns(matrix, rows, np.arange(2000, 2032), read)
    assert_array_equal(matrix[rows, 2000:2032], tile)
    assert_array_equal(read, tile)


def test_hyperedges_are_written_and_planned_past_two_billion_memberships(tmp_path):
    indices = np.asarray(np.memmap(tmp_path / "indices", np.int64, "w+", shape=2**31 + 8))
    indptr, rows = 2**31 + np.array([0, 2, 5, 7]), np.arange(3)
    chain = np.array([0, 1, 3, 4], np.int32), np.array([1, 0, 2, 1], np.int32)
    of_section = np.asarray(np.memmap(tmp_path / "of_section", np.int32, "w+", shape=2**31 + 8))
    graph = sparse.csr_array((np.ones(4), *chain[::-1]))
    lift._search_from(
        graph, lift._Nodes(rows, rows.astype(np.int32)), rows, 1, plan.Pattern(indptr, of_section)
    )
    lift.copy_rows(of_section[2**31 :], rows, indptr, indices)
    assert indices[2**31 : -1].tolist() == [0, 1, 0, 1, 2, 1, 2]
    pattern = plan.Pattern(indptr, indices)
    values, sums = tiles.new_tile(3), tiles.new_tile(3)
    values[:] = [[1], [10], [100]]
    tiles.sum_members(plan.make_plan(pattern, rows, rows), values, np.ones(3, np.float32), sums)
    assert sums[:, 0].tolist() == [11, 111, 110]


def test_more_cells_than_an_index_holds_are_refused():
    with pytest.raises(ValueError, match="at most 2,147,483,647 cells"):
        lift.check_size(2**31)
