"""Utilities that the other host packages share."""
