"""Niches as clusters of the embedding."""

import numbers
from typing import Literal

import pandas as pd

from hgw._data import keys, kinds
from hgw._data.inputs.arguments import Seed, check_choice, check_integer, resolve_seed
from hgw._data.inputs.containers import Data, editing
from hgw._data.niches.clusters import write_niches
from hgw._data.niches.embedding import read_components
from hgw._niches.cluster.clustering import METHODS, find_niches, measure_stability, most_stable
from hgw.tl._embedding import DEFAULT_COMPONENTS, ensure_embedding

Method = Literal["consensus", "spectral", "gmm", "kmeans", "leiden"]

MOST_CLUSTERS = 200
DEFAULT_MAX_CLUSTERS = 15


def niche_clusters(
    data: Data,
    *,
    n_clusters: int | None = None,
    method: Method = "consensus",
    max_clusters: int = DEFAULT_MAX_CLUSTERS,
    resolution: float | None = None,
    use_rep: str = keys.EMBEDDING,
    key_added: str = keys.NICHE,
    rng: Seed = 0,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Cluster hyperedges into niches, one set for all sections.

    Every method is fitted on a sample, in the first `n_clusters + 4` components, and then labels all cells.

    Parameters
    ----------
    data
        An AnnData or SpatialData after :func:`hgw.tl.niche_features`. The embedding is computed if it is missing
        or older than the features.
    n_clusters
        The number of niches, up to 200. By default the largest number whose niches all come back from fit to
        fit, and are more than borders between others; :func:`hgw.pl.niche_stability` shows the curve.
    method
        `"consensus"` of 120 Gaussian mixtures; `"spectral"`, as in the paper; one `"gmm"`; `"kmeans"`; or
        `"leiden"`.
    max_clusters
        The largest number to try where `n_clusters` is not given.
    resolution
        For `method="leiden"`, in place of `n_clusters`.
    use_rep
        The key of `obsm` to cluster. Anything but our embedding, such as `"X_wavelets"`, goes through PCA.
    key_added
        The name that the slots below start with.
    rng
        The seed. The result does not depend on `n_jobs`.
    table_key
        The table of a SpatialData that has several.
    n_jobs
        Threads; by default one for each core.
    copy
        Whether to return a changed copy and leave `data` as it is.

    Returns
    -------
    The copy, or `None`. It writes:

    - `obs["niche"]`: categories "0", "1", ..., from the largest niche down.
    - `obs["niche_confidence"]`: the probability of that niche under a Gaussian model of all of them.
    - `obs["niche_leaf"]`: the cell's place in the tree that :func:`hgw.tl.cut_niches` cuts.
    - `uns["niche"]`: the parameters, the model, the tree and any stability curve.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(2000, n_sections=1)
    >>> hgw.pp.lift_hypergraph(adata)
    >>> hgw.tl.niche_features(adata)
    >>> hgw.tl.niche_clusters(adata, n_clusters=3, method="spectral")
    >>> list(adata.obs["niche"].cat.categories)
    ['0', '1', '2']
    """
    seed = resolve_seed(rng)
    with editing(data, table_key, copy=copy, writes={key_added: kinds.NICHES}) as (adata, result):
        check_clustering(adata.n_obs, n_clusters, method, max_clusters, resolution)
        ensure_embedding(adata, use_rep, n_jobs)
        embedding = read_components(adata, use_rep, DEFAULT_COMPONENTS, seed, n_jobs)
        number, stability = n_clusters, None
        if n_clusters is None and resolution is None:
            candidates = range(2, min(max_clusters, adata.n_obs) + 1)
            curve, has_border = measure_stability(embedding, candidates, seed, n_jobs)
            number = most_stable(candidates, curve, has_border)
            stability = pd.DataFrame({"n_clusters": candidates, "stability": curve, "has_border": has_border})
        params = {
            "n_clusters": n_clusters,
            "method": method,
            "resolution": resolution,
            "use_rep": use_rep,
            "rng": seed,
        }
        write_niches(
            adata,
            key_added,
            find_niches(embedding, number, method, resolution, seed, n_jobs),
            stability,
            params,
        )
    return result


def check_clustering(
    n_cells: int, n_clusters: int | None, method: str, max_clusters: int, resolution: float | None = None
) -> None:
    """Raise a `ValueError` for arguments that clustering would refuse, before any work is done."""
    check_choice("method", method, METHODS)
    check_integer("max_clusters", max_clusters, 2, MOST_CLUSTERS)
    if n_cells < 2:
        raise ValueError(f"It takes at least 2 cells to find niches, and `data` has {n_cells}.")
    if n_clusters is not None:
        check_integer("n_clusters", n_clusters, 1, min(n_cells, MOST_CLUSTERS))
    if resolution is not None:
        if method != "leiden" or n_clusters is not None:
            raise ValueError("`resolution` goes with `method='leiden'`, in place of `n_clusters`.")
        if not (isinstance(resolution, numbers.Real) and 0 < resolution <= 100):
            raise ValueError(f"`resolution` must be a number above 0 and up to 100, not {resolution!r}.")
