"""Embedding, clustering and statistics of niches, on arrays."""
