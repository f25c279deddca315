"""CHD on tissue, with its defaults: false edges, differences between donors, and edges between cells."""

import argparse
import sys
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import hgw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from chd.chd_systems import as_adata, skeleton
from chd.chd_tissues import normalized, tissue

PAIR, SIGNAL = frozenset(["g0", "g1"]), frozenset(["g2", "g3"])
SIZE = {"n_cells": 4000, "n_genes": 30}
PROTEINS = "cohorts/keren2018_tnbc_proteins.h5ad"
TISSUES = {"xenium": "vendor/xenium_mouse_brain", "cosmx": "vendor/cosmx_lung.zip", "proteins": PROTEINS}


def edges(adata, **options):
    hgw.tl.chd(adata, **options)
    return hgw.get.chd_edges(adata)


def report(name, tables, planted):
    """Print the false pairs a run, and how often all the `planted` ones were found."""
    found = [skeleton(table) for table in tables]
    false, kept = np.mean([len(pairs - planted) for pairs in found]), sum(planted <= pairs for pairs in found)
    print(f"{name}: {false:.2f} false pairs a run; planted in {kept} of {len(found)}", flush=True)


def regions(seeds, _):
    designs = [{"smooth": 0.5, "length": length} for length in (0.03, 0.15, 0.5)]
    for design in [*designs, {"n_donors": 6, "donor_shift": 0.3}]:
        report(design, (edges(tissue(seed, **SIZE, pair=0.5, **design)) for seed in seeds), {PAIR})
        plain = {"remove_surroundings": False, "kernel": hgw.kernels.Linear()}
        report(
            "  plain", (edges(tissue(seed, **SIZE, pair=0.5, **design), **plain) for seed in seeds), {PAIR}
        )


def values(seeds, _):
    def counts(seed, n_genes):
        rng = np.random.default_rng(seed)
        return rng.poisson(3 * np.outer(rng.lognormal(0, 0.4, 2000), rng.lognormal(0, 0.7, n_genes)))

    panels = {
        "10 sparse genes, logged": lambda seed: np.log1p(
            np.random.default_rng(seed).poisson(0.15, (3000, 10))
        ),
        "20 genes, normalised, base 2": lambda seed: normalized(counts(seed, 20), 2),
        "50 genes, normalised, base 10": lambda seed: normalized(counts(seed, 50), 10, 1e4),
    }
    for name, draw in panels.items():
        print(
            f"{name}: an edge in {sum(len(edges(as_adata(draw(seed)))) > 0 for seed in seeds)} of {len(seeds)}"
        )


def is_called(adata, **options):
    hgw.tl.chd(adata, kernel=hgw.kernels.Linear(), groupby="condition", **options)
    return bool((hgw.get.chd_differences(adata)["padj"] < 0.05).any())


def differences(seeds, _):
    """The linear level alone, on the planted pair's genes: the other levels and targets find nothing here."""
    cohort = {"n_cells": 4000, "n_genes": 20, "donor_shift": 0.3, "pair": 0.7, "pair_spread": 0.2}
    for design in [{"n_donors": 8}, {"n_donors": 10, "pair_fold": 0.2}]:
        calls = [is_called(tissue(seed, **cohort, **design), targets=["g0", "g1"]) for seed in seeds]
        print(f"{design}: a call in {sum(calls)} of {len(calls)} cohorts", flush=True)


def shuffled_donors(seeds, data):
    adata = ad.read_h5ad(data / PROTEINS)
    donors, calls = adata.obs["donor"].cat.codes, []
    for seed in seeds:
        adata.obs["condition"] = (np.random.default_rng(seed).permutation(donors.max() + 1) < 12)[donors]
        calls.append(is_called(adata, donor_key="donor", labels="cell_type"))
    print(f"proteins, 12 donors against 25 at random: a call in {sum(calls)} of {len(calls)}")


def misty_importances(adata):
    """MISTy's recipe (Tanevski et al., 2022): for each gene a forest on the neighbours' means of the others.

    Importances are standardised within each target. Views are fitted apart, so the cell's own view changes none.
    """
    from sklearn.ensemble import RandomForestRegressor

    values, points = normalized(adata.X), adata.obsm["spatial"]
    means = values[KDTree(points).query(points, 7)[1][:, 1:]].mean(axis=1)
    scores = np.full((adata.n_vars,) * 2, -np.inf)
    for target in range(adata.n_vars):
        others = np.delete(np.arange(adata.n_vars), target)
        forest = RandomForestRegressor(100, max_features="sqrt", min_samples_leaf=5, random_state=0)
        importances = forest.fit(means[:, others], values[:, target]).feature_importances_
        scores[others, target] = (importances - importances.mean()) / importances.std()
    return scores


def misty(seeds, _):
    """Both on one thread. MISTy calls the pairs with an importance above 1, the default of its plots."""
    edges(tissue(0, 300, 6), sources="neighbors")  # imports
    rows = []
    for seed in seeds:
        adata = tissue(seed, **SIZE, smooth=0.5, pair=0.5, signal="ligand")
        start = time.process_time()
        ours = skeleton(edges(adata, sources="neighbors", n_jobs=1))
        middle = time.process_time()
        scores = misty_importances(adata)
        theirs = {frozenset(adata.var_names[pair]) for pair in np.argwhere(scores > 1)}
        for name, found, ranking, seconds in [
            ("hgw", ours, adata.varp["chd_scores"].toarray(), middle - start),
            ("MISTy's recipe", theirs, scores, time.process_time() - middle),
        ]:
            rank = (ranking >= max(ranking[2, 3], ranking[3, 2])).sum()
            rows.append(
                (name, len(found), (SIGNAL in found) / max(len(found), 1), SIGNAL in found, rank, seconds)
            )
    table = pd.DataFrame(rows, columns=["method", "pairs", "precision", "recall", "rank", "CPU seconds"])
    print(table.groupby("method").mean().round(2))


def neighbors(seeds, _):
    second = frozenset(["g4", "g3"])
    # A product of g2 next door and g4 at home also makes g4 a function of g2 and g3.
    for signal, planted in [("ligand", {SIGNAL}), ("two ligands", {SIGNAL, second}), ("receptor", {SIGNAL})]:
        tissues = (tissue(seed, **SIZE, smooth=0.5, pair=0.5, signal=signal) for seed in seeds)
        report(signal, (edges(adata, sources="neighbors") for adata in tissues), planted)


def spillover(seeds, _):
    for n_cells in (4000, 40_000):
        tissues = (
            tissue(seed, n_cells, 30, mean=10, n_types=3, spillover=0.1, signal="ligand") for seed in seeds
        )
        tables = [edges(adata, sources="neighbors") for adata in tissues]
        report(f"{n_cells:,} cells", tables, {SIGNAL})
        report("  not marked", [table[~table["spillover"]] for table in tables], {SIGNAL})


def halves(name, data, sources):
    """Fit each half of the tissue, or of the donors, as a group, and see how many of its edges the other has."""
    adata, options = hgw.io.read(data / TISSUES[name]), {}
    x = adata.obsm["spatial"][:, 0]
    adata.obs["half"] = x > np.median(x)
    if name == "cosmx":
        options = {"genes": adata.var_names[np.argsort(-np.ravel(adata.X.sum(axis=0)))[:300]]}
    if name == "proteins":
        adata.obs["half"] = adata.obs["donor"].astype("category").cat.codes % 2
        options = {"donor_key": "donor", "labels": "cell_type"}
    table = edges(adata, sources=sources, groupby="half", **options)
    first, second = (
        skeleton(table[table["group"] == group]) for group in adata.uns["chd"]["groups"]["group"]
    )
    print(f"{name}, {sources}: {len(first)} and {len(second)} pairs, {len(first & second)} in both")
    strengths = adata.uns["chd"]["contrasts"]["strength"].to_numpy().reshape(2, -1)
    ratios = strengths[0] / strengths[1]
    agree = (ratios > 0.5) & (ratios < 2)
    print(
        f"  {agree.sum()} of {len(agree)} edges are at least half as strong, with one sign, in the other half"
    )
    print(table.drop(columns=["activation", "hyperedge"]).head(15).to_string(), flush=True)


def protein_types(_, data):
    """Edges between cells for each type of target cell, in each half of the donors."""
    adata = ad.read_h5ad(data / PROTEINS)
    options = {"sources": "neighbors", "groupby": "cell_type", "labels": "cell_type", "donor_key": "donor"}
    is_even = adata.obs["donor"].cat.codes % 2 == 0
    first, second = (edges(adata[half].copy(), **options) for half in (is_even, ~is_even))
    both = first.merge(second[["group", "source", "target"]])
    print(f"proteins by cell type: {len(first)} and {len(second)} edges, {len(both)} in both")
    print(
        pd.concat([both, first.head(8), second.head(8)]).drop(columns=["activation", "hyperedge"]).to_string()
    )


def planted_protein(_, data):
    """Give four proteins a response to another one next door, with 4% of their variance."""
    adata = ad.read_h5ad(data / PROTEINS)
    points = np.column_stack([adata.obsm["spatial"], 1e6 * adata.obs["section"].cat.codes])
    nearest = KDTree(points).query(points, 7)[1][:, 1:]
    values, planted = (
        adata.to_df(),
        {("CD8", "PD-L1"), ("HLA-DR", "IDO"), ("Vimentin", "Ki67"), ("CD68", "SMA")},
    )
    for source, target in planted:
        received = values[source].to_numpy()[nearest].mean(axis=1)
        adata.X[:, adata.var_names.get_loc(target)] += 0.2 * values[target].std() * received / received.std()
    table = edges(adata, sources="neighbors", labels="cell_type", donor_key="donor")
    found = set(zip(table["source"], table["target"], strict=True))
    print(f"{len(found & planted)} of {len(planted)} planted responses found, and {sorted(found - planted)}")


if __name__ == "__main__":
    simulated = [
        regions,
        values,
        differences,
        shuffled_donors,
        neighbors,
        spillover,
        misty,
        protein_types,
        planted_protein,
    ]
    parts = {part.__name__: part for part in simulated}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*parts, *TISSUES])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--sources", choices=["cell", "neighbors"], default="neighbors", help="for the real tissues"
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part in parts:
            parts[part](range(arguments.seeds), arguments.data)
        else:
            halves(part, arguments.data, arguments.sources)
