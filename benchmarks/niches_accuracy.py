"""How well niches match published domains: hgw, its peers, and what each part of hgw buys.

All sections of a file are fitted together, with the true number of domains. The score is the adjusted Rand index
over labelled cells, averaged over sections and seeds. `peers` needs the environment described in `peers.py`.
"""

import argparse
import contextlib
import warnings
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import hgw
from hgw._niches.embed import embedding, signals

EXPRESSION = {
    "mPFC": "starmap_mpfc",
    "MERFISH": "merfish_hypothalamus",
    "osmFISH": "osmfish_cortex",
    "DLPFC": "visium_dlpfc",
}
SETS = {**EXPRESSION, "spleen": "codex_spleen"}


@cache
def read(name):
    if name == "simulated":
        adata = hgw.datasets.simulate_tissue(batch_effect=0.4, rng=7)
        adata.obs["cell_type"] = adata.obs["Subclass"]
        return adata
    adata = ad.read_h5ad(ARGUMENTS.data / "domains" / f"{SETS[name]}.h5ad")
    adata.obs["domain"] = adata.obs["domain"].where(adata.obs["domain"] != "NoAnnotation")
    return adata


def score(adata, niches=None):
    obs = adata.obs if niches is None else adata.obs.assign(niche=niches)
    by_section = obs.dropna(subset="domain").groupby("section", observed=True)
    return np.mean(
        [adjusted_rand_score(s["domain"].cat.codes, s["niche"].astype(int)) for _, s in by_section]
    )


def cell_types(adata):
    return "cell_type" if "cell_type" in adata.obs else None


def one_call(adata, **options):
    given = {
        "library_key": "section",
        "labels": cell_types(adata),
        "n_clusters": adata.obs["domain"].nunique(),
    }
    return hgw.tl.niches(adata, copy=True, **given | options)


def step_by_step(adata):
    adata = hgw.pp.lift_hypergraph(adata, library_key="section", copy=True)
    hgw.tl.niche_features(adata, labels=cell_types(adata))
    return adata


def over_seeds(adata, seeds, **options):
    n_clusters, scores = adata.obs["domain"].nunique(), []
    for seed in range(seeds):  # the embedding draws nothing at random
        hgw.tl.niche_clusters(adata, n_clusters=n_clusters, rng=seed, **options)
        scores.append(score(adata))
    return scores


def show(rows):
    table = pd.DataFrame(rows).T
    table.insert(4, "mean of 4", table[list(EXPRESSION)].mean(axis=1))
    print(table.round(3).to_string(), end="\n\n", flush=True)
    return table


def defaults():
    scores = {name: over_seeds(one_call(read(name)), 5) for name in SETS}
    rows = {"tl.niches": {name: np.mean(s) for name, s in scores.items()}}
    rows["  range over seeds"] = {name: np.ptp(s) for name, s in scores.items()}
    rows["  expression only"] = {
        n: np.mean(over_seeds(one_call(read(n), labels=None), 5)) for n in EXPRESSION
    }
    rows["step by step"] = {name: np.mean(over_seeds(step_by_step(read(name)), 5)) for name in SETS}
    show(rows)
    print(
        f"Range of the mean of 4 over seeds: {np.ptp(np.mean([scores[n] for n in EXPRESSION], axis=0)):.3f}"
    )


def peers():
    """Each peer gets its best of k-means and a tied mixture, with and without Harmony, on every set."""
    from harmonypy import run_harmony

    from peers import PEERS, quietly

    def best(name, embed):
        adata, results = read(name), []
        with quietly():
            found = [embed(adata, 0.2) if embed is PEERS["BANKSY"] and name == "DLPFC" else embed(adata)]
            if adata.obs["section"].nunique() > 1:
                found.append(
                    run_harmony(found[0].astype(float), adata.obs, "section", verbose=False).Z_corr.T
                )
        for values in found:
            for model in (partial(KMeans, n_init=3), partial(GaussianMixture, covariance_type="tied")):
                fits = (model(adata.obs["domain"].nunique(), random_state=seed) for seed in range(3))
                results.append(np.mean([score(adata, fit.fit_predict(values.astype(float))) for fit in fits]))
        return max(results)

    show({peer: {name: best(name, embed) for name in EXPRESSION} for peer, embed in PEERS.items()})


def ablation():
    def flat_weights(tissue, components, scales, *_):
        return np.eye(len(scales))[-1][:, None].repeat(components[0].n_columns, axis=1)

    variants = {
        "defaults": ({}, None),
        "one Gaussian mixture": ({"method": "gmm"}, None),
        "k-means": ({"method": "kmeans"}, None),
        "spectral": ({"method": "spectral"}, None),
        "no section correction": ({"correct_sections": False}, None),
        "sections centred": ({}, patch.object(signals.Sample, "shifts", lambda s, _, c: s.section_means - c)),
        "low-pass alone": ({}, patch.object(embedding, "_band_weights", flat_weights)),
        "directions by variance": ({}, patch.object(embedding, "_RIDGE", 1e4)),
        "ridge 0.5": ({}, patch.object(embedding, "_RIDGE", 0.5)),
        "ridge 6": ({}, patch.object(embedding, "_RIDGE", 6.0)),
        "reach 45 cells": ({}, patch.object(embedding, "_FOCAL_CELLS", 45)),
        "reach 160 cells": ({}, patch.object(embedding, "_FOCAL_CELLS", 160)),
        "k = 3": ({"k": 3}, None),
    }
    rows = {}
    for variant, (options, change) in variants.items():
        with change or contextlib.nullcontext():
            fitted = {
                name: one_call(read(name), **options | {"n_clusters": 1}) for name in [*SETS, "simulated"]
            }
        method = options.get("method", "consensus")
        rows[variant] = {name: np.mean(over_seeds(adata, 2, method=method)) for name, adata in fitted.items()}
    table = show(rows)[list(SETS)]
    # What would have been chosen without seeing a set, and how it then does on that set.
    chosen = {name: table.drop(columns=name).mean(axis=1).idxmax() for name in SETS}
    print(
        pd.DataFrame({"chosen": chosen, "left out": {n: table.loc[v, n].round(3) for n, v in chosen.items()}})
    )


def cut_sections():
    rows = {}
    for name in ["mPFC", "osmFISH", "DLPFC"]:
        for section, cells in read(name).obs.groupby("section", observed=True).indices.items():
            adata = read(name)[cells].copy()
            centres = pd.DataFrame(adata.obsm["spatial"]).groupby(adata.obs["domain"].to_numpy()).mean()
            across_layers = np.linalg.svd(centres - centres.mean())[2][0]
            adata.obs["piece"] = pd.qcut(adata.obsm["spatial"] @ across_layers, 3, labels=False)
            for labels in dict.fromkeys([cell_types(adata), None]):
                whole, cut = (
                    np.mean(over_seeds(one_call(adata, labels=labels, library_key=key), 3))
                    for key in ("section", "piece")
                )
                rows[name, section, bool(labels)] = {"whole": whole, "cut": cut, "kept": cut / whole}
    print(pd.DataFrame(rows).T.rename_axis(["set", "section", "cell types"]).round(2).to_string(), end="\n\n")


def transfer():
    joint, rows = one_call(read("MERFISH")), {}
    for section in joint.obs["section"].cat.categories:
        is_new = joint.obs["section"] == section
        query, reference = read("MERFISH")[is_new].copy(), one_call(read("MERFISH")[~is_new].copy())
        rows[section] = {"joint": score(joint[is_new])}
        for name, genes in {"transferred": slice(None), "half the genes": slice(None, None, 2)}.items():
            rows[section][name] = score(hgw.tl.transfer_niches(query[:, genes], reference, copy=True))
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.assign(kept=table["transferred"] / table["joint"]).round(3).to_string(), end="\n\n")


def true_number():
    rows = []
    for seed, (n_layers, foci) in enumerate((n, foci) for n in (2, 3, 4, 5, 6) for foci in (False, True)):
        adata = hgw.datasets.simulate_tissue(
            15_000, n_layers=n_layers, islets=foci, plaques=foci, rng=100 + seed
        )
        hgw.tl.niches(adata, library_key="section", labels="Subclass")
        counts = pd.crosstab(adata.obs["domain"], adata.obs["niche"])
        overlaps = (
            counts / (np.add.outer(counts.sum(axis=1).to_numpy(), counts.sum().to_numpy()) - counts)
        ).max(axis=1)
        rows.append(
            {
                "true": len(counts),
                "found": counts.shape[1],
                "ARI": score(adata),
                **overlaps.filter(regex="islet|plaque"),
            }
        )
    print(pd.DataFrame(rows).round(2).to_string())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, peers, ablation, cut_sections, transfer, true_number)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    ARGUMENTS = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in ARGUMENTS.parts:
        parts[part]()
