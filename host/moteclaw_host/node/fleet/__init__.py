"""The node's membership of a fleet."""
