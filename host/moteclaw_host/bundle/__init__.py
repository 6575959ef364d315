"""Builds the files that a board receives."""
