"""The analyses of a cohort at two million cells, 140 genes and 27 donors, beside scanpy's sums by group.

Run it on an idle machine. The cells are a simulated cohort, laid side by side as many times as it takes.
"""

import argparse
import time

import anndata as ad
import numpy as np
import scanpy as sc

import hgw

N_SIMULATED = 200_000
TEST = {"condition_key": "stage", "donor_key": "donor"}


def cohort(n_cells):
    part = hgw.datasets.simulate_tissue(min(n_cells, N_SIMULATED), n_sections=27, n_genes=140)
    n_copies = max(1, n_cells // N_SIMULATED)
    adata = ad.concat([part] * n_copies, index_unique="-")
    adata.obsm["spatial"][:, 0] += np.repeat(np.arange(n_copies), part.n_obs) * np.ptp(
        part.obsm["spatial"][:, 0]
    )
    donor = adata.obs["donor"].cat.codes
    adata.obs = adata.obs.assign(days=100.0 + donor, died=donor % 2 == 0)
    hgw.tl.niches(adata, library_key="section", n_clusters=10)
    return adata


STEPS = {
    "scanpy.get.aggregate": lambda a: sc.get.aggregate(a, ["donor", "niche"], "sum"),
    "niche_abundance": lambda a: hgw.tl.niche_abundance(a, **TEST),
    "niche_differences, genes": lambda a: hgw.tl.niche_differences(a, **TEST),
    "  within cell types": lambda a: hgw.tl.niche_differences(a, labels="Subclass", **TEST),
    "  cell types and contacts": lambda a: hgw.tl.niche_differences(
        a, features=["cell_types", "contacts"], **TEST
    ),
    "niche_survival": lambda a: hgw.tl.niche_survival(
        a, time_key="days", event_key="died", donor_key="donor"
    ),
    "stage_scores": lambda a: hgw.tl.stage_scores(a, **TEST),
    "niche_distance": lambda a: hgw.tl.niche_distance(a, "0"),
    "  its profile of six genes": lambda a: hgw.get.niche_distance(a, genes=a.var_names[:6], **TEST),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2_000_000)
    adata, seconds = cohort(parser.parse_args().cells), []
    for name, step in STEPS.items():
        start, cpu = time.perf_counter(), time.process_time()
        step(adata)
        seconds.append(time.perf_counter() - start)
        print(
            f"{name}: {seconds[-1]:.1f} s ({time.process_time() - cpu:.1f} s of CPU), {seconds[-1] / seconds[0]:.1f}x",
            flush=True,
        )
