"""Servers that a virtual board connects to."""
