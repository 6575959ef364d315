"""Learns from sensor readings which strategies resolve incidents. `node.genes` integrates it."""
