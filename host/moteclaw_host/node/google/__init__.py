"""Gmail and Google Calendar tools, for each user who has connected an account."""

lazy from moteclaw_host.node.google.extension import Google

__all__ = ["Google"]
