"""One adapter for each chat service."""
