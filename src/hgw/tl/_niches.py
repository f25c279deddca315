"""From coordinates to niches in one call."""

from collections.abc import Sequence
from typing import Literal

from hgw._data import keys, kinds
from hgw._data.inputs.arguments import Seed, check_integer, resolve_seed
from hgw._data.inputs.containers import Data, editing
from hgw._data.inputs.space import LibraryKey
from hgw._data.niches.feature_inputs import linear_kinds
from hgw.pp._lift import lift_hypergraph
from hgw.tl._clusters import DEFAULT_MAX_CLUSTERS, Method, check_clustering, niche_clusters
from hgw.tl._embedding import DEFAULT_COMPONENTS, store_embedding
from hgw.tl._features import store_features


def niches(
    data: Data,
    *,
    library_key: LibraryKey = None,
    labels: str | Sequence[str] | None = None,
    n_clusters: int | None = None,
    max_clusters: int = DEFAULT_MAX_CLUSTERS,
    method: Method = "consensus",
    k: int = 1,
    graph: str | None = None,
    spatial_key: str = keys.SPATIAL,
    coordinate_system: str | None = None,
    genes: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_rep: str | None = None,
    normalize: bool | Literal["auto"] = "auto",
    correct_sections: bool = True,
    n_comps: int = DEFAULT_COMPONENTS,
    key_added: str = keys.NICHE,
    rng: Seed = 0,
    table_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find one set of niches across all sections.

    This runs :func:`hgw.pp.lift_hypergraph`, :func:`hgw.tl.niche_features` (means and compositions, not stored),
    :func:`hgw.tl.niche_embedding` and :func:`hgw.tl.niche_clusters`, and replaces what they stored before.
    They describe the arguments in full, and have more.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table, that has coordinates and genes, cell types or both.
    library_key
        The column of `obs` that names each cell's section.
    labels
        Columns of `obs` with cell types, or keys of `obsm` with their proportions.
    n_clusters
        The number of niches; by default chosen by stability.
    max_clusters
        The largest number to try where `n_clusters` is not given.
    method
        How to cluster.
    k
        The hops of the lift. One hop gives the finest bands, among which the embedding finds its own reach.
    graph
        The spatial graph; by default squidpy's if one is stored, else Voronoi.
    spatial_key
        The coordinates in `obsm`.
    coordinate_system
        For a SpatialData, the system in which to take the centroids of the table's elements.
    genes
        The genes to use.
    layer
        A layer to use in place of `X`.
    use_rep
        A key of `obsm`, such as the output of Harmony or scVI, to use in place of genes.
    normalize
        Whether to scale and log the values; by default only if they are not yet.
    correct_sections
        Whether to remove technical shifts between sections.
    n_comps
        The number of components of the embedding.
    key_added
        The name that the slots below are made from. Under another name, earlier results stay as they are.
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
    The copy, or `None`. It writes `obs["niche"]`, `obs["niche_confidence"]`, `obs["niche_leaf"]` and
    `obsm["X_niche"]`, with the hypergraph and the records of the steps. Together those are the model that
    :func:`hgw.tl.transfer_niches` uses.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(6000)
    >>> hgw.tl.niches(adata, library_key="section", labels="Subclass", n_clusters=6)
    >>> adata.obs["niche"].nunique()
    6
    """
    slots, seed, n_comps = keys.NicheKeys(key_added), resolve_seed(rng), check_integer("n_comps", n_comps, 1)
    writes = {
        key_added: kinds.NICHES,
        slots.embedding: kinds.EMBEDDING,
        slots.features: kinds.FEATURES,
        slots.hypergraph: kinds.LIFT,
    }
    with editing(data, table_key, copy=copy, writes=writes) as (adata, result):
        check_clustering(adata.n_obs, n_clusters, method, max_clusters)
        linear = linear_kinds(adata, labels=labels, layer=layer, use_rep=use_rep)
        lift_hypergraph(
            data if result is None else result,
            k,
            library_key=library_key,
            graph=graph,
            spatial_key=spatial_key,
            coordinate_system=coordinate_system,
            key_added=slots.hypergraph,
            table_key=table_key,
            n_jobs=n_jobs,
        )
        features = store_features(
            adata,
            slots.features,
            slots.hypergraph,
            labels=labels,
            features=linear,
            gene_pairs=None,
            genes=genes,
            layer=layer,
            use_rep=use_rep,
            normalize=normalize,
            store=slots.features in adata.obsm,
            n_jobs=n_jobs,
        )
        store_embedding(adata, slots.embedding, features, slots.features, n_comps, correct_sections, n_jobs)
        niche_clusters(
            adata,
            n_clusters=n_clusters,
            method=method,
            max_clusters=max_clusters,
            use_rep=slots.embedding,
            key_added=key_added,
            rng=seed,
            n_jobs=n_jobs,
        )
    return result
