import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hgw
from oracles import bank, walk


@st.composite
def hypergraphs(draw):
    """Incidence and weights, with no isolated vertex or empty hyperedge, and a generator for signals."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, m = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    h = (rng.random((n, m)) < draw(st.sampled_from([0.05, 0.3, 0.9]))).astype(float)
    h[np.arange(n), rng.integers(m, size=n)] = h[rng.integers(n, size=m), np.arange(m)] = 1
    if draw(st.booleans()):
        h *= rng.uniform(0.2, 3, h.shape)
    return h, rng.uniform(0.2, 3, m) if draw(st.booleans()) else None, rng


scale_lists = st.lists(st.integers(0, 9), min_size=1, max_size=4).map(lambda s: (0, *sorted(s)))


@given(hypergraphs(), scale_lists, st.sampled_from([1, 32, 45]))
def test_wavelets_are_the_dense_formula_and_add_up_to_the_signal(case, scales, width):
    h, weights, rng = case
    x = rng.normal(size=(len(h), width))
    bands = hgw.Hypergraph(sparse.coo_matrix(h), weights).wavelets(x, scales)
    assert_allclose(bands, bank(walk(h, weights), x, scales), atol=1e-12)
    assert_allclose(bands.sum(axis=0), x, atol=1e-12)


@given(hypergraphs())
def test_both_walks_are_blocks_of_two_steps_on_the_expansion(case):
    h, weights, _ = case
    graph, (n, m) = hgw.Hypergraph(h, weights), h.shape
    adjacency = graph.bipartite_expansion().toarray()
    two_steps = np.linalg.matrix_power(adjacency / adjacency.sum(axis=0), 2)
    assert_allclose(graph.diffuse(np.eye(n)), two_steps[:n, :n], atol=1e-12)
    assert_allclose(graph.diffuse(np.eye(m), on="hyperedges"), two_steps[n:, n:], atol=1e-12)
    expected = nx.normalized_laplacian_matrix(nx.from_numpy_array(adjacency)).toarray()
    assert_allclose(graph.normalized_laplacian().toarray(), expected, atol=1e-12)


@given(hypergraphs(), st.integers(0, 5))
def test_mass_is_conserved_and_eigenvalues_lie_in_the_unit_interval(case, steps):
    h, weights, _ = case
    p = hgw.Hypergraph(h, weights).diffuse(np.eye(len(h)), steps)
    assert_allclose(p.sum(axis=0), 1)
    eigenvalues = np.linalg.eigvals(p)
    assert_allclose(eigenvalues, eigenvalues.real.clip(0, 1), atol=1e-7)


@given(st.integers(0, 1000))
def test_a_plain_graph_gives_the_lazy_walk(seed):
    graph = nx.connected_watts_strogatz_graph(20, 4, 0.4, seed=seed)
    adjacency = nx.to_numpy_array(graph)
    p = hgw.Hypergraph(nx.incidence_matrix(graph)).diffuse(np.eye(20))
    assert_allclose(p, (np.eye(20) + adjacency / adjacency.sum(axis=0)) / 2, atol=1e-14)


def test_degrees_and_dual():
    h = [[1, 0], [1, 1], [0, 1], [0, 1]]
    graph = hgw.Hypergraph(h)
    assert_array_equal(graph.vertex_degrees, [1, 2, 1, 1])
    assert_array_equal(graph.edge_degrees, [2, 3])
    assert_array_equal(graph.dual().incidence.toarray(), np.transpose(h))
    assert_array_equal(hgw.Hypergraph(h, [2, 0.5]).vertex_degrees, [2, 2.5, 0.5, 0.5])


def test_isolated_vertices_and_empty_hyperedges_keep_their_mass():
    graph = hgw.Hypergraph([[1, 0], [1, 0], [0, 0]])
    assert_allclose(graph.diffuse([2, 0, 5], 3), [1, 1, 5])
    assert_allclose(graph.diffuse([2, 7], on="hyperedges"), [2, 7])


def test_float32_stays_float32_and_inputs_are_untouched():
    h = sparse.csr_array(np.ones((300, 300), np.int8))
    x = np.random.default_rng(0).random((300, 2), np.float32)
    before = x.copy()
    diffused = hgw.Hypergraph(h).diffuse(x)
    assert diffused.dtype == np.float32
    assert_allclose(diffused, np.tile(x.mean(axis=0), (300, 1)), rtol=1e-5)
    assert_array_equal(x, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: hgw.Hypergraph([1, 0]), "`incidence`"),
        (lambda g: hgw.Hypergraph([[-1]]), "`incidence`"),
        (lambda g: hgw.Hypergraph([[np.nan]]), "`incidence`"),
        (lambda g: hgw.Hypergraph([[1]], [0]), "`weights`"),
        (lambda g: hgw.Hypergraph([[1]], [1, 1]), "`weights`"),
        (lambda g: g.diffuse([1, 2]), "`signal` must have 3 rows"),
        (lambda g: g.diffuse([1, 2, np.inf]), "NaN or infinity"),
        (lambda g: g.diffuse([1, 2, 3], -1), "`steps`"),
        (lambda g: g.diffuse([1, 2, 3], on="edges"), "'vertices', 'hyperedges'"),
        *[
            (lambda g, s=s: g.wavelets([1, 2, 3], s), "`scales`")
            for s in [(1, 2), (0, 2, 1), (0,), (0, 1.5), 4]
        ],
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(hgw.Hypergraph(np.ones((3, 2))))
