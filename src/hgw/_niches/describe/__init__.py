"""What niches hold, and how they lie in the tissue."""
