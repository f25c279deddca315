"""From an embedding to niches."""
