from . import datasets, get, io, kernels, metrics, pl, pp, tl
from ._hypergraph.hypergraph import Hypergraph

__version__: str
__all__ = ["Hypergraph", "datasets", "get", "io", "kernels", "metrics", "pl", "pp", "tl"]
