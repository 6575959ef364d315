"""The node's conversations, history, commands and scheduled turns."""
