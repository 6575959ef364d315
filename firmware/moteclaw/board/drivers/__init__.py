"""Drivers for the built-in device kinds. `registry` lists them."""
