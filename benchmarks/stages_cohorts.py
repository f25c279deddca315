"""Disease stages in two public cohorts and a simulated one: abundance, the probe, and the paper's Table I.

    python benchmarks/stages_cohorts.py [abundance] [probe] [table] [--cohorts diabetes colorectal simulated]
    python benchmarks/stages_cohorts.py planted

The table has the graph autoencoder's row if the extra `gnn` is installed.
"""

import argparse
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import stats

import hgw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stages.cohorts import abundance, called, richest_in, shuffle_donors

FILES = {"diabetes": "damond2019_t1d_imc", "colorectal": "schuerch2020_crc_codex"}
OF_INTEREST = {"diabetes": "beta", "colorectal": "B cells"}


def load(name, data):
    if name in FILES:
        adata = ad.read_h5ad(data / "cohorts" / f"{FILES[name]}.h5ad")
    else:
        adata = hgw.datasets.simulate_tissue(60_000, n_sections=24, n_donors=12, n_genes=40)
        adata.obs = adata.obs.rename(columns={"stage": "condition", "Subclass": "cell_type"})
    hgw.tl.niches(adata, library_key="section", labels="cell_type")
    return adata


def show_abundance(adata, name, arguments):
    table = abundance(adata)
    types = pd.crosstab(adata.obs["niche"], adata.obs["cell_type"], normalize="index")
    table["mostly"] = [f"{row.idxmax()} {row.max():.0%}" for _, row in types.iterrows()]
    print(table.drop(columns="note").to_string(float_format="{:.3g}".format))
    if name in OF_INTEREST:
        niche = richest_in(adata, OF_INTEREST[name])
    else:
        niche = adata.obs["niche"][adata.obs["domain"] == "plaque"].mode()[0]
    donors = hgw.get.niche_abundance(adata, by="donor").loc[lambda rows: rows["niche"] == niche]
    print(
        f"Mean share of niche {niche}:", donors.groupby("condition", observed=True)["share"].mean().to_dict()
    )

    cells, random, n_found = ad.AnnData(obs=adata.obs.copy()), np.random.default_rng(0), 0
    for _ in range(arguments.shuffles):
        shuffle_donors(cells, "condition", random)
        n_found += bool(called(abundance(cells, condition_key="shuffled")))
    print(f"Shuffles with any niche at FDR 0.05: {n_found} of {arguments.shuffles}")


def show_probe(adata, name, arguments):
    """With a dozen donors the score depends on how they fall into folds, so it is averaged over seeds."""

    def summary(target, use_rep, n_seeds, **options):
        random, scores = np.random.default_rng(0), []
        for rng in range(n_seeds):
            shuffle_donors(adata, "condition", random)
            folds = hgw.metrics.linear_probe(
                adata, target, use_rep=use_rep, donor_key="donor", max_cells=6000, rng=rng, **options
            )
            scores.append(folds["balanced_accuracy"].mean())
        return f"{np.mean(scores):.3f} +- {stats.sem(scores):.3f}"

    adata.obsm["without_context"] = adata.obsm["X_niche"][:, : adata.uns["X_niche"]["n_local"]]
    for key in ("X_niche", "without_context"):
        print(
            f"{key}: by donor {summary('condition', key, 10)}, shuffled {summary('shuffled', key, 30)};",
            f"by cell {summary('condition', key, 2, split='cell')},",
            f"shuffled {summary('shuffled', key, 4, split='cell')}",
        )


def show_table(adata, name, arguments):
    """The paper's settings, in slots of their own beside those of `tl.niches`."""
    hgw.pp.lift_hypergraph(adata, k=3, library_key="section", key_added="paper")
    hgw.tl.niche_features(adata, labels="cell_type", hypergraph_key="paper", key_added="paper_features")
    hgw.tl.compare_representations(
        adata,
        target="condition",
        donor_key="donor",
        split=["donor", "cell"],
        use_rep="X_niche",
        features_key="paper_features",
        max_cells=arguments.max_cells,
    )
    print(hgw.get.representation_comparison(adata).to_string(index=False, float_format="{:.2f}".format))


def show_planted(n_cohorts=20):
    """Each section has a strong batch effect of its own, and the second kind of cohort has nothing else."""
    for plaques in (True, False):
        n_found = n_others = 0
        for rng in range(n_cohorts):
            adata = hgw.datasets.simulate_tissue(
                24_000, n_sections=12, n_genes=40, plaques=plaques, batch_effect=0.6, rng=rng
            )
            hgw.tl.niches(adata, library_key="section", n_clusters=6)
            is_plaque = (adata.obs["domain"] == "plaque").groupby(
                adata.obs["niche"], observed=True
            ).mean() > 0.5
            calls = is_plaque[called(abundance(adata, condition_key="stage"))]
            n_found, n_others = n_found + calls.any(), n_others + (not calls.all())
        print(
            f"{plaques=}: of {n_cohorts} cohorts, the plaque is called in {n_found}, another niche in {n_others}"
        )


PARTS = {"abundance": show_abundance, "probe": show_probe, "table": show_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join([*PARTS, "planted"]))
    parser.add_argument("--cohorts", nargs="+", default=[*FILES, "simulated"], choices=[*FILES, "simulated"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--shuffles", type=int, default=400)
    parser.add_argument("--max-cells", type=int, default=12_000)
    arguments = parser.parse_args()
    if "planted" in arguments.parts:
        show_planted()
    parts = [part for part in arguments.parts if part != "planted"]
    for name in arguments.cohorts if parts else []:
        adata = load(name, arguments.data)
        for part in parts:
            print(f"\n{name}: {part}", flush=True)
            PARTS[part](adata, name, arguments)


if __name__ == "__main__":
    main()
