"""The ways to cluster. A new one is a `Clusterer` in a file of its own, and a line in `METHODS`."""

from collections.abc import Callable
from typing import TypeAlias

from hgw._niches.cluster import consensus, standard
from hgw._niches.cluster.mixture import Floats, Labeller

Clusterer: TypeAlias = Callable[[Floats, int, int, int | None], Labeller]
"""Takes cells x components (strongest first), the number of niches, the seed and `n_jobs`."""

METHODS: dict[str, Clusterer] = {
    "consensus": consensus.consensus,
    "spectral": standard.spectral,
    "gmm": standard.gmm,
    "kmeans": standard.kmeans,
    "leiden": standard.leiden,
}
