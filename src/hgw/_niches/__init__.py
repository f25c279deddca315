"""Embedding, clustering and description of niches, on arrays."""
