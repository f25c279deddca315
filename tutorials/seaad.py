"""Table I and Figs. 3 and 4 of the hypergraph wavelets paper, from the SEA-AD MERFISH data.

    python tutorials/seaad.py --out seaad_results [--path SEAAD_MTG_MERFISH.2024-12-11.h5ad]

Without `--path` the data are downloaded. This script has been tested on a simulated file of the same layout,
and has not been run on the real one.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import hgw

SECTION, DONOR, STAGE = "Section", "Donor ID", "Braak"


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("seaad_results"), help="the folder for the results")
    parser.add_argument("--path", help="a local copy of the file, or the folder that keeps the download")
    parser.add_argument("--url", help="a mirror to download from")
    parser.add_argument("--n-clusters", type=int, default=8, help="the number of niches")
    parser.add_argument("--max-cells", type=int, default=20_000, help="the cells that the probe samples")
    parser.add_argument("--n-fit", type=int, default=5000, help="the cells that PHATE is fitted on")
    return parser.parse_args(argv)


def main(argv=None):
    arguments = parse(argv)
    arguments.out.mkdir(parents=True, exist_ok=True)

    def save(drawn, name):
        figure = (drawn[0] if isinstance(drawn, list) else drawn).figure
        figure.savefig(arguments.out / f"{name}.png", dpi=200)
        plt.close(figure)

    adata = hgw.datasets.seaad_mtg(arguments.path, **({"url": arguments.url} if arguments.url else {}))
    hgw.pp.lift_hypergraph(adata, k=3, library_key=SECTION)
    # The values are not logged, whatever the file's `uns` says.
    hgw.tl.niche_features(adata, labels=["Class", "Subclass", "Supertype"], normalize=True, store=False)

    # Table I. The paper splits cells at random; the other split says how a new donor would fare.
    hgw.tl.compare_representations(
        adata, target=STAGE, donor_key=DONOR, split=["cell", "donor"], max_cells=arguments.max_cells
    )
    hgw.get.representation_comparison(adata).to_csv(arguments.out / "table1.csv", index=False)
    save(hgw.pl.representation_comparison(adata), "table1")

    # Fig. 3, on the largest section.
    hgw.tl.niche_clusters(adata, n_clusters=arguments.n_clusters, method="spectral")
    hgw.tl.niche_phate(adata, n_fit=arguments.n_fit)
    save(hgw.pl.niche_map(adata, sections=adata.obs[SECTION].value_counts().idxmax()), "fig3a_tissue")
    save(hgw.pl.niche_phate(adata, color="niche"), "fig3b_phate")
    save(hgw.pl.niche_composition(adata, labels="Subclass"), "fig3c_composition")

    # Fig. 4, and the test that the paper does not make.
    save(hgw.pl.niche_phate_pairs(adata, condition_key=STAGE, donor_key=DONOR), "fig4_stages")
    hgw.tl.niche_abundance(adata, condition_key=STAGE, donor_key=DONOR)
    hgw.get.niche_abundance(adata).to_csv(arguments.out / "abundance.csv", index=False)
    save(hgw.pl.niche_abundance(adata), "abundance")


if __name__ == "__main__":
    main()
