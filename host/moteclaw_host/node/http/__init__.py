"""What the node's HTTP servers share: listeners, bearer tokens and request helpers."""
