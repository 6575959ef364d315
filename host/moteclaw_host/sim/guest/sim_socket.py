"""Simulates `socket`: IPv4 only, requires WiFi, and has few sockets. The simulator answers NTP."""

import errno
import socket as _socket

import sim_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_SOCKETS = 8
_open_sockets: "list[Any]" = []


def getaddrinfo(host: str, port: int, family: int = 0, kind: int = 0) -> "Any":
    host, port = sim_host.call("route", host, port)
    return _socket.getaddrinfo(host, port, _socket.AF_INET, kind or _socket.SOCK_STREAM)


def socket(*arguments: int) -> "Any":
    _open_sockets[:] = [other for other in _open_sockets if other.fileno() >= 0]
    if len(_open_sockets) >= _MAX_SOCKETS:
        raise OSError(errno.ENOBUFS)
    _open_sockets.append(_socket.socket(*arguments))
    return _open_sockets[-1]


def __getattr__(name: str) -> object:
    return getattr(_socket, name)
