"""Errors for optional dependencies, which `moteclaw install` adds."""

from moteclaw import Fault


def create_missing_extra_error(extra: str, library: str) -> Fault:
    """Return the `Fault` for a feature whose `library`, part of `extra`, is not installed."""
    return Fault(f"{library} is not installed. To add it, run `moteclaw install {extra}`.")
