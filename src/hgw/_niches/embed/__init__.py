"""From wavelet coefficients to a compact embedding."""
