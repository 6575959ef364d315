"""Slash commands, which run without the model."""
