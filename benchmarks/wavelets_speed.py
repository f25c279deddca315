"""The lift, features and wavelets beside plain SciPy, their peak memory, and how their time grows.

Run it on an idle machine. The plain version gets hgw's gene pairs for free, and its results are compared with ours.
"""

import argparse
import time
import tracemalloc

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import Delaunay, KDTree

import hgw

LABELS = ["Class", "Subclass", "Supertype"]
SCALES = (0, 1, 2, 4, 8)


def simulate(n_cells, n_sections=4):
    return hgw.datasets.simulate_tissue(n_cells, n_genes=140, n_sections=n_sections, n_types=(3, 24, 137))


def sections(adata):
    return adata.obs.groupby("section", observed=True).indices.values()


def spatially_sorted(adata):
    return adata[
        np.concatenate([r[KDTree(adata.obsm["spatial"][r], 1).indices] for r in sections(adata)])
    ].copy()


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def plain_lift(adata):
    blocks = []
    for rows in sections(adata):
        points = adata.obsm["spatial"][rows]
        indptr, indices = Delaunay(points).vertex_neighbor_vertices
        lengths = np.linalg.norm(np.repeat(points, np.diff(indptr), axis=0) - points[indices], axis=1)
        graph = sparse.csr_array(((lengths <= 3.1 * np.median(lengths)).astype(np.float32), indices, indptr))
        step = graph + sparse.eye_array(len(rows), dtype=np.float32)
        blocks.append((step @ step @ step > 0).astype(np.float32))
    return sparse.block_diag(blocks, format="csr")


def factors(incidence):
    h = sparse.csr_array(incidence)
    return (h @ sparse.diags_array(1 / h.sum(axis=0))).tocsr(), (
        h.T @ sparse.diags_array(1 / h.sum(axis=1))
    ).tocsr()


def plain_features(adata, incidence, pairs):
    totals = adata.X.sum(axis=1, keepdims=True)
    x = np.log1p(adata.X / totals * np.median(totals))
    to_cells, to_edges = factors(incidence)
    average = to_cells.T.tocsr()

    def moments(values):
        mean = average @ values
        return mean, np.maximum(average @ values**2 - mean**2, 0)

    def correlation(products, mean_a, variance_a, mean_b, variance_b):
        spread = np.sqrt(variance_a * variance_b)
        covariance = average @ products - mean_a * mean_b
        return np.divide(covariance, spread, out=np.zeros_like(spread), where=spread > 1e-6)

    (mean, variance), (a, b), diffused = moments(x), pairs.T, to_cells @ (to_edges @ x)
    return np.hstack(
        [
            mean,
            correlation(x[:, a] * x[:, b], mean[:, a], variance[:, a], mean[:, b], variance[:, b]),
            correlation(x * diffused, mean, variance, *moments(diffused)),
            (
                incidence.T @ sparse.csr_array(pd.get_dummies(adata.obs[LABELS]).to_numpy(), dtype=np.float32)
            ).toarray(),
        ]
    )


def plain_wavelets(incidence, features):
    to_cells, to_edges = factors(incidence)
    out, finer = np.empty((len(features), len(SCALES), features.shape[1]), np.float32), features
    for band, steps in enumerate(np.diff(SCALES)):
        coarser = finer
        for _ in range(steps):
            coarser = to_edges @ (to_cells @ coarser)
        np.subtract(finer, coarser, out=out[:, band])
        finer = coarser
    out[:, -1] = finer
    return out.reshape(len(features), -1)


def ours(adata):
    adata.obsm.pop("X_wavelets", None)
    adata.obsm.pop("niche_features", None)
    return [
        timed(hgw.pp.lift_hypergraph, adata, library_key="section")[0],
        timed(hgw.tl.niche_features, adata, labels=LABELS)[0],
        timed(hgw.tl.hyperedge_wavelets, adata)[0],
    ]


def best_of(n, adata):
    return np.min([ours(adata) for _ in range(n)], axis=0)


def compare(name, adata):
    mine = best_of(3, adata)
    incidence, features = adata.obsp["hypergraph_incidence"], adata.obsm["niche_features"]
    some_coefficients = adata.obsm.pop("X_wavelets")[::97].copy()
    pairs = adata.var_names.get_indexer(adata.uns["niche_features"]["pairs"].ravel()).reshape(-1, 2)
    lift_time, _ = timed(plain_lift, adata)
    features_time, their_features = timed(plain_features, adata, incidence, pairs)
    wavelets_time, coefficients = timed(plain_wavelets, incidence, features)
    np.testing.assert_allclose(some_coefficients, coefficients[::97], atol=1e-4)
    np.testing.assert_array_less(np.quantile(np.abs(features - their_features)[::97], 0.999), 1e-3)
    plain = np.array([lift_time, features_time, wavelets_time])
    table = pd.DataFrame({"hgw": [*mine, mine.sum()], "SciPy": [*plain, plain.sum()]})
    table.index = ["lift", "features", "wavelets", "all"]
    table["ratio"] = table["SciPy"] / table["hgw"]
    additions = 2 * SCALES[-1] * incidence.nnz * features.shape[1] / 1e9
    print(f"Cells {name}, {features.shape[1]} features, seconds:\n{table.round(2)}")
    print(
        f"10^9 additions a second: hgw {additions / mine[2]:.1f}, SciPy {additions / plain[2]:.1f}\n",
        flush=True,
    )


def memory(adata):
    tracemalloc.start()  # it sees NumPy's arrays and numba's
    ours(adata)
    outputs, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    inputs = adata.X.nbytes + adata.obsm["spatial"].nbytes
    print(
        f"Peak {(inputs + peak) / 2**30:.2f} GiB: {(inputs + peak) / (inputs + outputs):.2f}x inputs and outputs"
    )


def growth(n_cells):
    small, large = best_of(5, simulate(n_cells // 10)).sum(), best_of(3, simulate(n_cells)).sum()
    print(
        f"{n_cells // 10:,} cells {small:.2f} s, {n_cells:,} cells {large:.2f} s: {large / small:.1f}x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200_000)
    parser.add_argument("--sections", type=int, default=4, help="for the two comparisons")
    parser.add_argument("--only", nargs="+", default=["random", "sorted", "memory", "growth"])
    arguments = parser.parse_args()
    ours(simulate(4000))  # compiles
    if "random" in arguments.only:
        compare("in random order", simulate(arguments.cells, arguments.sections))
    if "sorted" in arguments.only:
        compare("spatially sorted", spatially_sorted(simulate(arguments.cells, arguments.sections)))
    if "memory" in arguments.only:
        memory(simulate(arguments.cells))
    if "growth" in arguments.only:
        growth(arguments.cells)
