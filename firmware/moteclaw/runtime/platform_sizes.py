"""Sizes that depend on MicroPython's build. The firmware, the simulator and `doctor` share them."""

HEAP_PERCENT_ON_32_BITS = 72  # of what the same objects take on 64 bits; see docs/figures.md
TLS_BLOCK_BYTES = 17_000  # the largest allocation of a TLS connection
