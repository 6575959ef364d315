"""Channels carry messages between users and the dispatcher."""
