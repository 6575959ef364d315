"""Samples of the stored files and protocol messages of past revisions, and their tests."""
