"""Simulates `tls`: a limited socket count, and verification that fails until the clock is set."""

import errno
import sys

import sim_host
import tls as _tls
from tls import *  # noqa: F403

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MPI_ALLOC_FAILED = 16
_wrapped: "list[Any]" = []


class SSLContext:
    def __init__(self, protocol: int) -> None:
        object.__setattr__(self, "_context", _tls.SSLContext(protocol))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._context, name, value)

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def wrap_socket(self, socket: "Any", **options: "Any") -> "Any":
        _wrapped[:] = [other for other in _wrapped if other.fileno() >= 0]
        if len(_wrapped) >= sim_host.board["tls_sockets"]:
            raise OSError(errno.ENOMEM)
        if (
            "sim_gc" in sys.modules
            and sys.modules["sim_gc"].get_idf_block_bytes() < sim_host.board["tls_block_bytes"]
        ):
            raise OSError(_MPI_ALLOC_FAILED)
        sim_host.call("tls_handshake", self.verify_mode == _tls.CERT_REQUIRED)
        _wrapped.append(socket)
        return self._context.wrap_socket(socket, **options)
