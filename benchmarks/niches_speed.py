"""From coordinates and expression to the embedding, beside the peers. Run it on an idle machine."""

import argparse
import time
import warnings

import hgw
from peers import PEERS, quietly


def embed(adata):
    """The steps of `hgw.tl.niches` up to the embedding."""
    hgw.pp.lift_hypergraph(adata, 1, library_key="section")
    hgw.tl.niche_features(adata, features="mean", store=False)
    hgw.tl.niche_embedding(adata)


def best_seconds(function, adata, repeats):
    times = []
    for _ in range(repeats):
        with quietly():
            start = time.perf_counter()
            function(adata)
            times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200_000)
    parser.add_argument("--peers", nargs="*", default=list(PEERS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    small, adata = (
        hgw.datasets.simulate_tissue(n, n_genes=140, n_sections=4) for n in (2000, arguments.cells)
    )
    copy = adata.copy()
    ours = best_seconds(embed, copy, 4)
    print(f"hgw: {ours:.2f} s")
    for n in (6, 12):
        seconds = best_seconds(lambda a, n=n: hgw.tl.niche_clusters(a, n_clusters=n), copy, 3)
        print(f"  then {n} niches: {seconds:.2f} s, {seconds / ours:.2f}x the embedding", flush=True)
    for name in arguments.peers:
        best_seconds(PEERS[name], small, 1)  # imports and compiles
        seconds = best_seconds(PEERS[name], adata, 1 if name == "BANKSY" else 2)
        print(f"{name}: {seconds:.1f} s, {seconds / ours:.1f}x", flush=True)
