"""Spatial graphs, their lift, diffusion, wavelets and hyperedge features, on arrays."""
