"""Where CHD's results are kept."""

from anndata import AnnData

from hgw._data.records import read_record


def discovered_pairs(adata: AnnData, key: str = "chd") -> list[tuple[str, str]]:
    """Return the distinct unordered gene pairs of the stored hypergraph, strongest first."""
    edges = read_record(adata, key, made_by="hgw.tl.chd")["edges"]
    edges = edges.sort_values("effect", ascending=False, kind="stable")
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for pair in zip(edges["source"], edges["target"], strict=True):
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())
