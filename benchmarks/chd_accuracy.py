"""CHD with its defaults: false edges, the recovery of graphs, and the ranking of pairs."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hgw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from chd import chd_systems as systems

NULLS = ["gaussian", "student", "lognormal", "zeros", "counts", "overdispersed", "logged"]


def found(adata, **options):
    hgw.tl.chd(adata, **options)
    return systems.skeleton(hgw.get.chd_edges(adata))


def panel_nulls(data, kind, seeds, n_cells):
    """Independent genes with the Xenium set's means, in cells with its depths."""
    import scanpy as sc

    counts = sc.read_10x_h5(data / "vendor/xenium_mouse_brain/cell_feature_matrix.h5").X
    depths, shares = (np.asarray(counts.sum(axis=axis), dtype=float).ravel() for axis in (1, 0))
    for seed in seeds:
        drawn = np.random.default_rng([seed, 1]).choice(depths, n_cells, replace=False)
        adata = systems.counts(seed, drawn, shares, dispersion=0.5 if kind == "overdispersed" else 0)
        if kind == "logged":
            totals = np.maximum(adata.X.sum(axis=1, keepdims=True), 1)
            adata.X = np.log1p(adata.X * np.median(totals) / totals)
        yield adata


def null(data, kind, seeds, n_cells):
    if kind in NULLS[:4]:
        sets = (systems.independent(kind, seed, n_cells or 300) for seed in seeds)
    else:
        sets = panel_nulls(data, kind, seeds, n_cells or 1000)
    joined = 0
    for count, adata in enumerate(sets, 1):
        joined += bool(found(adata))
        print(f"\r{kind}: {joined} of {count} data sets have an edge", end="", flush=True)
    print()


def recovery(data, seeds):
    chains = [systems.f1(found(adata), true) for adata, true in map(systems.chain, seeds)]
    print(f"chain: mean F1 {np.mean(chains):.3f}, lowest {min(chains):.3f}")
    consensus = systems.skeleton(pd.read_csv(data / "chd/sachs_consensus_17_bnlearn.csv"))
    sachs = [systems.f1(found(systems.sachs(data), rng=seed), consensus) for seed in seeds]
    print(f"Sachs: mean F1 {np.mean(sachs):.3f}, by seed {np.round(sachs, 2)}")


def forest_scores(values):
    from sklearn.ensemble import RandomForestRegressor

    scores = np.zeros((values.shape[1],) * 2)
    for target in range(len(scores)):
        others = np.delete(np.arange(len(scores)), target)
        forest = RandomForestRegressor(100, max_features="sqrt", n_jobs=-1, random_state=0)
        scores[others, target] = forest.fit(values[:, others], values[:, target]).feature_importances_
    return scores


def ranking(data, suite, with_forests):
    if suite == "sachs":
        sets = [(systems.sachs(data), pd.read_csv(data / "chd/sachs_consensus_17_bnlearn.csv"))]
    else:
        sets = getattr(systems, suite)(data)
    ours, theirs = [], []
    for adata, edges in sets:
        hgw.tl.chd(adata)
        ours.append(systems.average_precision(adata, edges))
        if with_forests:
            theirs.append(systems.average_precision(adata, edges, forest_scores(adata.X)))
    print(f"{suite}: average precision {np.mean(ours):.3f} {np.round(ours, 2)}")
    if with_forests:
        print(f"  forests: {np.mean(theirs):.3f} {np.round(theirs, 2)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*NULLS, "recovery", "dream4", "beeline", "sachs"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cells", type=int)
    parser.add_argument("--forests", action="store_true", help="rank with GENIE3's recipe too")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for part in arguments.parts:
        if part in NULLS:
            null(arguments.data, part, seeds, arguments.cells)
        elif part == "recovery":
            recovery(arguments.data, seeds)
        else:
            ranking(arguments.data, part, arguments.forests)
