"""Incremental encoding, decoding and spooling of text and JSON."""
