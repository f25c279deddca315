"""Computational Hypergraph Discovery, on arrays."""
