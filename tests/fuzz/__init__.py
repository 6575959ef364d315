"""Seeded differential fuzzing of each parser on MicroPython and CPython, against a library."""
