"""Protocols of the parts that both a board and a node can drive. None imports hardware.

A kind's `Declaration` has what validation needs, and calling it returns its `Driver`. They are
separate classes so that a board keeps only the driver in RAM, and only while a device uses it.
"""
