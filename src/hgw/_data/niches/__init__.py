"""The results on the way to niches, from the lift to the transfer."""
