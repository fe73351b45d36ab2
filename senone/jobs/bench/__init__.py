"""Benchmarks: speed beside the peers, and scaling with the number of workers."""
