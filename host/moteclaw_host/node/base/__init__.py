"""The node's configuration, profile and extension interface."""
