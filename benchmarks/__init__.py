"""Side-by-side timings. `python -m benchmarks` prints every table."""
