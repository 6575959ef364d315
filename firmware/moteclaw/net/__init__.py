"""HTTP, event streams and TLS in bounded memory."""
