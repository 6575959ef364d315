"""Demonstrations and the gene benchmark, which run on the simulator."""
