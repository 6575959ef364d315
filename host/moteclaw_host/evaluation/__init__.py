"""Scores a model by what it makes a virtual board do: `moteclaw eval`."""
