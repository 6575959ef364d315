"""`moteclaw gene bench`: compares gene selection algorithms on the same seeded incidents."""
