"""CHD's speed and memory beside the authors' package and GENIE3's forests.

`reference` needs ComputationalHypergraphDiscovery 2.1.0 and jax. Run each part in its own process, on an idle
machine.
"""

import argparse
import resource
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

import hgw
from hgw.kernels import Gaussian, Linear, Quadratic

PUBLISHED = {"kernel_chooser": "min_noise", "ancestor_chooser": "max_increment"}


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def reference(data, rows, levels):
    from ComputationalHypergraphDiscovery import GraphDiscovery, Modes

    table = pd.read_csv(data / "chd/SachsData.csv").sample(rows, random_state=1).reset_index(drop=True)
    adata = AnnData(table.rename(index=str))
    modes = [Modes.LinearMode(), Modes.QuadraticMode(), Modes.GaussianMode(l=1)]
    polynomial = 2 * Linear() + Quadratic()
    for kernel in ({2: polynomial, 3: polynomial + Gaussian()}[count] for count in levels):
        theirs = seconds(
            GraphDiscovery.from_dataframe(table, kernels=modes[: len(kernel.modes)], verbose=False).fit
        )
        print(f"{kernel}: the authors' package {theirs:.1f} s", flush=True)
        settings = {"defaults": {}, "published choosers": PUBLISHED}
        if kernel != polynomial:
            settings["published choosers, no subsample"] = PUBLISHED | {"gaussian_cells": rows}
        for name, options in settings.items():
            times = []
            while sum(times) < theirs / 2:  # a shared machine's speed drifts, so both sides take a mean
                times.append(seconds(hgw.tl.chd, adata, kernel=kernel, **options))
            ours = np.mean(times)
            print(f"  {name}: {ours:.3f} s, {theirs / ours:.0f}x (first call {times[0]:.3f} s)", flush=True)


def xenium(data, forest_genes):
    import scanpy as sc
    from sklearn.ensemble import RandomForestRegressor

    adata = sc.read_10x_h5(data / "vendor/xenium_mouse_brain/cell_feature_matrix.h5")
    ours = seconds(hgw.tl.chd, adata)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{adata.shape}: {ours:.1f} s, peak {peak:.2f} GiB, {len(hgw.get.chd_edges(adata))} edges")
    print(hgw.get.chd_targets(adata)["kernel"].value_counts(dropna=False).to_dict(), flush=True)

    values = adata.X.toarray()
    forest = RandomForestRegressor(100, max_features="sqrt", n_jobs=-1, random_state=0)
    genes = np.random.default_rng(0).choice(adata.n_vars, forest_genes, replace=False)
    times = [seconds(forest.fit, np.delete(values, gene, axis=1), values[:, gene]) for gene in genes]
    theirs = np.mean(times) * adata.n_vars
    print(f"forests: {np.round(times, 1)} s a gene, {theirs:.0f} s scaled, {theirs / ours:.0f}x")


def tissue(data, sources, name="xenium_mouse_brain"):
    """Time a panel with its coordinates. Run it with another release on the path to compare."""
    adata = hgw.io.read(data / "vendor" / name)
    elapsed = seconds(hgw.tl.chd, adata, **({} if sources == "cell" else {"sources": sources}))
    print(f"{sources}: {elapsed:.1f} s, {len(hgw.get.chd_edges(adata))} edges")


def scaling(sizes):
    for n_cells in sizes:
        values = np.random.default_rng(0).standard_normal((n_cells, 20), dtype=np.float32)
        values[:, :5] += values[:, 5:10] * values[:, 10:15]
        adata, kernel = AnnData(values), 2 * Linear() + Quadratic()
        elapsed = seconds(hgw.tl.chd, adata, kernel=kernel)
        tracemalloc.start()
        hgw.tl.chd(adata, kernel=kernel)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{n_cells:>9,} cells: {elapsed:.2f} s, {peak:.0f} MiB beside the data", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["reference", "xenium", "cell", "neighbors", "cosmx", "scaling"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--levels", type=int, nargs="+", choices=[2, 3], default=[2, 3])
    parser.add_argument("--forest-genes", type=int, default=3)
    parser.add_argument("--cells", type=int, nargs="+", default=[30_000, 300_000, 3_000_000])
    arguments = parser.parse_args()
    if arguments.part == "reference":
        reference(arguments.data, arguments.rows, arguments.levels)
    elif arguments.part == "xenium":
        xenium(arguments.data, arguments.forest_genes)
    elif arguments.part == "scaling":
        scaling(arguments.cells)
    elif arguments.part == "cosmx":
        tissue(arguments.data, "neighbors", "cosmx_lung.zip")
    else:
        tissue(arguments.data, arguments.part)
