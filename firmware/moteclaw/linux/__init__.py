"""Devices that Linux exposes as files, for a node and for the `linux` board.

Microcontroller bundles omit this package.
"""
