"""Staging and verification of the files that replace a board's version."""
