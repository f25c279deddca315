"""CHD's inputs and results."""
