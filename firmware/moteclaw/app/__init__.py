"""The standard firmware: startup, supervision and the wiring of the other packages."""
