"""Serial communication with boards: requests, deployment and flashing."""
