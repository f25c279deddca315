from . import datasets, get, kernels, pl, pp, tl
from ._hypergraph.hypergraph import Hypergraph

__version__: str
__all__ = ["Hypergraph", "datasets", "get", "kernels", "pl", "pp", "tl"]
