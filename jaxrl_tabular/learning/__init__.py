"""Learning from sampled experience."""
