"""Statistics of sweep results."""
