"""How well niches match published domains, how they behave on cohorts, and what each part of the method buys.

All sections of a file are fitted together, with its cell types if it has any. The score is the adjusted Rand index
(ARI) over labelled cells, averaged over sections and seeds.
"""

import argparse
import contextlib
import logging
import os
import warnings
from functools import cache
from itertools import combinations, permutations, product
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

import hgw
from hgw._niches.cluster import evening, mixture, number
from hgw._niches.embed import bands, directions

TISSUES = {
    "mPFC": ["starmap_mpfc"],
    "MERFISH": ["merfish_hypothalamus"],
    "osmFISH": ["osmfish_cortex"],
    "DLPFC": ["visium_dlpfc"],
    "spleen": ["codex_spleen"],
    "DLPFC PCs": ["dlpfc_151507_pcs", "dlpfc_151669_pcs", "dlpfc_151672_pcs"],
    "bulb": ["st_olfactory_bulb"],
    "heart": ["st_fetal_heart"],
    "breast": ["visium_breast_pcs"],
    "prostate": ["visium_prostate_pcs"],
    "lymph node": ["lymph_node_protein"],
}
FILES = {file: tissue for tissue, files in TISSUES.items() for file in files}


@cache
def read(file):
    adata = ad.read_h5ad(ARGUMENTS.data / "domains" / f"{file}.h5ad")
    adata.obs["domain"] = adata.obs["domain"].where(adata.obs["domain"] != "NoAnnotation")
    return adata


def score(adata, key="niche"):
    by_section = adata.obs.dropna(subset="domain").groupby("section", observed=True)
    return np.mean([adjusted_rand_score(s["domain"].cat.codes, s[key].cat.codes) for _, s in by_section])


def pooled_score(adata):
    """Unlike `score`, this falls if the sections get separate niches."""
    known = adata.obs.dropna(subset="domain")
    return adjusted_rand_score(known["domain"], known["niche"])


def one_call(adata, **options):
    given = {
        "library_key": "section",
        "labels": "cell_type" if "cell_type" in adata.obs else None,
        "n_clusters": adata.obs["domain"].nunique() if "domain" in adata.obs else None,
    }
    return hgw.tl.niches(adata, copy=True, **given | options)


def show(table):
    print(pd.DataFrame(table).round(3).to_string(), end="\n\n", flush=True)


def by_tissue(by_file):
    """Return measures x tissues and their mean, given the measures of each file."""
    table = pd.DataFrame(by_file).T.groupby(FILES, sort=False).mean().T
    return table.assign(mean=table.mean(axis=1))


def show_left_out(table):
    """Say how the variant that is best on the other tissues does on each."""
    scores = table[list(TISSUES)]
    left_out = [scores.loc[scores.drop(columns=name).mean(axis=1).idxmax(), name] for name in TISSUES]
    print(f"Chosen without the tissue that it is scored on: {np.mean(left_out):.3f}\n")


def defaults():
    results = {}
    for file in FILES:
        adata, n_domains = one_call(read(file), n_clusters=None), read(file).obs["domain"].nunique()
        found, rows = adata.obs["niche"].nunique(), []
        for seed in range(ARGUMENTS.seeds):  # neither the embedding nor the number depends on the seed
            hgw.tl.niche_clusters(adata, n_clusters=found, rng=seed)
            hgw.tl.cut_niches(adata, n_clusters=min(n_domains, 3 * found), key_added="cut")
            hgw.tl.niche_clusters(adata, n_clusters=n_domains, rng=seed, key_added="given")
            rows.append({"given": score(adata, "given"), "default": score(adata), "cut": score(adata, "cut")})
        seeds = pd.DataFrame(rows)
        results[file] = {
            **seeds.mean(),
            "range, given": np.ptp(seeds["given"]),
            "found": found,
            "domains": n_domains,
        }
    show(by_tissue(results))


def steadiness():
    """The default again, each time without a random cell in a hundred, which also changes every later draw."""
    results = {}
    for file in FILES:
        fits = []
        for seed in range(5):
            kept = np.random.default_rng(seed).random(read(file).n_obs) >= 0.01
            fits.append(one_call(read(file)[kept].copy(), n_clusters=None))
        numbers = [fit.obs["niche"].nunique() for fit in fits]
        pairs = [
            first.obs["niche"].align(second.obs["niche"], join="inner")
            for first, second in combinations(fits, 2)
        ]
        results[file] = {
            "range of the number": np.ptp(numbers),
            "between fits": np.mean([adjusted_rand_score(*pair) for pair in pairs]),
            "score": np.mean(list(map(score, fits))),
        }
    show(by_tissue(results))


def levels():
    results = {}
    for file in FILES:
        adata, rows = one_call(read(file), n_clusters=None), []
        for n_clusters in hgw.get.niche_levels(adata).query("not is_default")["n_clusters"]:
            hgw.tl.cut_niches(adata, n_clusters=n_clusters, key_added="cut")
            hgw.tl.niche_clusters(adata, n_clusters=n_clusters, key_added="fresh")
            rows.append({key: score(adata, key) for key in ("cut", "fresh")})
        results[file] = pd.DataFrame(rows).mean()
    show(by_tissue(results))


def ablation():
    variants = {
        "defaults": ({}, None),
        "always 7 cells": ({"neighborhood_size": 7}, None),
        "always 50 cells": ({"neighborhood_size": 50}, None),
        "the low-pass band alone": ({}, (bands, "_NOISE_FACTOR", 1e9)),
        "no stop for thin structures": ({}, (bands, "_MOST_LOSS", 1)),
        "no shortening": ({}, (directions, "_SLACK", np.inf)),
        "no evening": ({}, (evening, "_FEWEST_DIMENSIONS", np.inf)),
        "large niches not favoured": ({}, (mixture, "_SMALLEST_NICHE", np.inf)),
        "k = 3": ({"k": 3}, None),
    }
    results = {file: {} for file in FILES}
    for name, (options, constant) in variants.items():
        with patch.object(*constant) if constant else contextlib.nullcontext():
            for file in FILES:
                results[file][name] = score(one_call(read(file), **options))
    show(table := by_tissue(results))
    show_left_out(table)


def price():
    """The score without the number, for other prices of a niche and worths of stability."""
    results = {}
    for file in FILES:
        with patch.object(number, "_HOPELESS", 1.5):
            adata = one_call(read(file), n_clusters=None)
        search, chosen = (
            number.Search(*adata.uns["niche"]["stability"].drop(columns="score").to_numpy().T),
            {},
        )
        for cost, worth in product((0.2, 0.25, 0.3, 0.35), (0, 2, 3, 5)):
            with patch.multiple(number, _PRICE_OF_A_NICHE=cost, _WORTH_OF_STABILITY=worth):
                chosen[cost, worth] = search.chosen
        scores = {
            n: score(hgw.tl.niche_clusters(adata, n_clusters=n, copy=True)) for n in set(chosen.values())
        }
        results[file] = pd.Series(chosen).map(scores)
    show((table := by_tissue(results))["mean"].unstack().rename_axis(index="price", columns="stability"))
    show_left_out(table)


def cohorts():
    rows = {}
    for file, labels in [
        ("schuerch2020_crc_codex", "cell_type"),
        ("damond2019_t1d_imc", "cell_type"),
        ("keren2018_tnbc_proteins", "cell_type"),
        ("keren2018_tnbc_proteins", None),
    ]:
        adata = one_call(ad.read_h5ad(ARGUMENTS.data / "cohorts" / f"{file}.h5ad"), labels=labels)
        types = pd.crosstab(adata.obs["niche"], adata.obs["cell_type"], normalize="index")
        sizes = adata.obs["niche"].value_counts(normalize=True, sort=False)
        of_one_donor = pd.crosstab(adata.obs["niche"], adata.obs["donor"], normalize="index").max(axis=1)
        show(
            {
                "cells": sizes,
                "one donor": of_one_donor,
                "type": types.idxmax(axis=1),
                "share": types.max(axis=1),
            }
        )
        rows[file, labels is not None] = {
            "niches": len(sizes),
            "largest": sizes.max(),
            "one donor": of_one_donor.max(),
        }
    show(pd.DataFrame(rows).T.rename_axis(["cohort", "cell types"]))


def moved_though_sure(first, second):
    """Return the share of the first fit's cells with a confidence of 0.99 that the second puts elsewhere."""
    counts = pd.crosstab(first["niche"].cat.codes, second["niche"].cat.codes)
    partner = pd.Series(dict(zip(*linear_sum_assignment(counts, maximize=True), strict=True)))
    is_moved = first["niche"].cat.codes.map(partner) != second["niche"].cat.codes
    return is_moved[first["niche_confidence"] >= 0.99].mean()


def brain():
    adata = one_call(hgw.io.read(ARGUMENTS.data / "vendor" / "xenium_mouse_brain"), library_key=None)
    n_clusters = adata.obs["niche"].nunique()
    fits = [hgw.tl.niche_clusters(adata, n_clusters=n_clusters, rng=seed, copy=True).obs for seed in range(6)]
    between = [
        adjusted_rand_score(first["niche"], second["niche"]) for first, second in combinations(fits, 2)
    ]
    moved = [moved_though_sure(*pair) for pair in permutations(fits, 2)]
    print(
        f"{n_clusters} niches; ARI between seeds {min(between):.2f} at least, {np.mean(between):.2f} on average"
    )
    print(
        f"Sure cells: {(fits[0]['niche_confidence'] >= 0.99).mean():.0%}; of those, moved: {max(moved):.2%} at most"
    )
    kept = [np.random.default_rng(seed).random(adata.n_obs) < 0.9 for seed in range(3)]
    print(
        "With nine cells in ten:",
        [one_call(adata[cells].copy(), library_key=None).obs["niche"].nunique() for cells in kept],
    )


def forms():
    """The same tissue as users store it, from genes alone."""
    rows = {}
    for file in ["starmap_mpfc", "osmfish_cortex", "visium_dlpfc"]:
        adata = read(file).copy()
        counts = np.asarray(adata.X.toarray() if sparse.issparse(adata.X) else adata.X, np.float32)
        totals = counts.sum(axis=1, keepdims=True).clip(1)
        logs, expected = (
            np.log1p(counts / totals * np.median(totals)),
            totals * counts.sum(axis=0) / counts.sum(),
        )
        residuals = (counts - expected) / np.sqrt(expected + expected**2 / 100)
        for form, values in {
            "counts": counts,
            "logged, of 10,000": np.log1p(counts / totals * 1e4),
            "z-scored": ((logs - logs.mean(axis=0)) / logs.std(axis=0)).clip(-10, 10),
            "arcsinh": np.arcsinh(counts / 5),
            "Pearson residuals": residuals.clip(-np.sqrt(len(counts)), np.sqrt(len(counts))),
        }.items():
            adata.X = values.astype(np.float32)
            fitted = one_call(adata, labels=None)
            if form == "counts":
                first = fitted.obs["niche"]
            rows[file, form] = {
                "domains": pooled_score(fitted),
                "counts": adjusted_rand_score(first, fitted.obs["niche"]),
            }
    few, many = (one_call(read("dlpfc_151507_pcs"), use_rep=key) for key in (None, "X_pca"))
    rows["dlpfc_151507_pcs", "30 components"] = {"domains": score(few), "counts": 1}
    rows["dlpfc_151507_pcs", "200 components"] = {
        "domains": score(many),
        "counts": adjusted_rand_score(few.obs["niche"], many.obs["niche"]),
    }
    show(pd.DataFrame(rows).T.add_prefix("ARI with "))


def shuffled():
    results = {}
    for file in FILES:
        adata = read(file).copy()
        points, random = np.array(adata.obsm["spatial"]), np.random.default_rng(0)
        for cells in adata.obs.groupby("section", observed=True).indices.values():
            points[cells] = points[random.permutation(cells)]
        adata.obsm["spatial"] = points
        both = {"real": read(file), "shuffled": adata}
        results[file] = {
            name: one_call(a, n_clusters=1).uns["X_niche"]["structure"] for name, a in both.items()
        }
    show(pd.DataFrame(results).T)


def sections():
    rows = {}
    for file in ["starmap_mpfc", "osmfish_cortex", "visium_dlpfc"]:
        for section, cells in read(file).obs.groupby("section", observed=True).indices.items():
            adata = read(file)[cells].copy()
            centres = pd.DataFrame(adata.obsm["spatial"]).groupby(adata.obs["domain"].to_numpy()).mean()
            across_layers = np.linalg.svd(centres - centres.mean())[2][0]
            adata.obs["piece"] = pd.qcut(adata.obsm["spatial"] @ across_layers, 3, labels=False)
            for labels in dict.fromkeys(["cell_type" if "cell_type" in adata.obs else None, None]):
                whole, cut = (
                    score(one_call(adata, labels=labels, library_key=key)) for key in ("section", "piece")
                )
                rows[file, section, bool(labels)] = {"whole": whole, "cut": cut, "kept": cut / whole}
    show(pd.DataFrame(rows).T.rename_axis(["file", "section", "cell types"]))

    adata = hgw.datasets.simulate_tissue(45_000)
    squares = pd.DataFrame(adata.obsm["spatial"] // 150, adata.obs_names).assign(slide=adata.obs["section"])
    adata.obs["core"] = squares.groupby([0, 1, "slide"], observed=True).ngroup().astype("category")
    options = {
        "each on its own": {},
        "by slide": {"batch_key": "section"},
        "uncorrected": {"correct_sections": False},
    }
    scores = {
        name: pooled_score(one_call(adata, library_key="core", **given)) for name, given in options.items()
    }
    show({f"{adata.obs['core'].nunique()} cores": scores})


def transfer():
    adata = read("merfish_hypothalamus")
    joint, rows = one_call(adata), {}
    for section in joint.obs["section"].cat.categories:
        is_new = joint.obs["section"] == section
        query, reference = adata[is_new].copy(), one_call(adata[~is_new].copy())
        rows[section] = {"joint": score(joint[is_new])}
        for name, genes in {"transferred": slice(None), "half the genes": slice(None, None, 2)}.items():
            rows[section][name] = score(hgw.tl.transfer_niches(query[:, genes], reference, copy=True))
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    show(table.assign(kept=table["transferred"] / table["joint"]))


def true_number():
    rows = []
    for seed, (n_layers, foci) in enumerate((n, foci) for n in (2, 3, 4, 5, 6) for foci in (False, True)):
        adata = hgw.datasets.simulate_tissue(
            15_000, n_layers=n_layers, islets=foci, plaques=foci, rng=100 + seed
        )
        hgw.tl.niches(adata, library_key="section", labels="Subclass")
        counts = pd.crosstab(adata.obs["domain"], adata.obs["niche"])
        unions = np.add.outer(counts.sum(axis=1).to_numpy(), counts.sum().to_numpy()) - counts
        overlaps = (counts / unions).max(axis=1).filter(regex="islet|plaque")
        rows.append({"true": len(counts), "found": counts.shape[1], "ARI": score(adata), **overlaps})
    show(rows)


if __name__ == "__main__":
    every = (
        defaults,
        steadiness,
        levels,
        ablation,
        price,
        cohorts,
        brain,
        forms,
        shuffled,
        sections,
        transfer,
        true_number,
    )
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    folder = os.environ.get("HGW_DATA", Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--data", type=Path, default=folder)
    ARGUMENTS = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("hgw").setLevel(logging.ERROR)
    for part in ARGUMENTS.parts:
        parts[part]()
