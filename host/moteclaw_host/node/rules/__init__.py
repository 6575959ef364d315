"""The rule engine's integration with the node."""
