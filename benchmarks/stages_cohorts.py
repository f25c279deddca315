"""Disease stages in two public cohorts and a simulated one: abundance, the probe, and the paper's Table I.

    python benchmarks/stages_cohorts.py [abundance] [probe] [table] [--cohorts diabetes colorectal simulated]

The table has the graph autoencoder's row if the extra `gnn` is installed.
"""

import argparse
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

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
    def score(target, rng, **options):
        folds = hgw.metrics.linear_probe(adata, target, donor_key="donor", rng=rng, **options)
        return folds["balanced_accuracy"].mean()

    random = np.random.default_rng(0)
    for split in ("donor", "cell"):
        true, shuffled = [score("condition", rng, split=split) for rng in range(3)], []
        for rng in range(20 if split == "donor" else 3):
            shuffle_donors(adata, "condition", random)
            shuffled.append(score("shuffled", rng, split=split, max_cells=6000))
        error = np.std(shuffled, ddof=1) / len(shuffled) ** 0.5
        print(f"X_niche by {split}: {np.mean(true):.3f}; shuffled {np.mean(shuffled):.3f} +- {error:.3f}")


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


PARTS = {"abundance": show_abundance, "probe": show_probe, "table": show_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--cohorts", nargs="+", default=[*FILES, "simulated"], choices=[*FILES, "simulated"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--shuffles", type=int, default=400)
    parser.add_argument("--max-cells", type=int, default=12_000)
    arguments = parser.parse_args()
    for name in arguments.cohorts:
        adata = load(name, arguments.data)
        for part in arguments.parts:
            print(f"\n{name}: {part}", flush=True)
            PARTS[part](adata, name, arguments)


if __name__ == "__main__":
    main()
