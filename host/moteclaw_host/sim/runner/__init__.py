"""The sessions and experiments that `moteclaw sim` runs."""
