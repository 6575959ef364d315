"""The drivers of a node's own devices, and the owner's declarations of them."""
