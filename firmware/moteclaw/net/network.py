"""Selects the interpreter's `Network`, which opens TCP and TLS connections."""

from moteclaw.runtime import MICROPYTHON

if MICROPYTHON:
    from moteclaw.net.micro.network import Network
else:
    from moteclaw.net.socket_cpython import Network

__all__ = ("Network",)
