"""Networking on Linux, where the operating system manages the link and the clock."""

import socket

from moteclaw.errors import Fault
from moteclaw.linux import process_micro
from moteclaw.net.micro.network import Connection, Network
from moteclaw.runtime import micro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SystemNetwork(Network):
    async def wait_until_ready(self, with_clock: bool) -> None:
        if with_clock and not micro.is_clock_set():
            raise Fault("The system's clock is not set, and TLS needs it. Run an NTP client.")

    async def connect(self, use_tls: bool, host: str, port: int) -> Connection:
        """Resolve `host` in a child process so that rules keep running, or else use the cache."""
        try:
            self.dns_cache[host] = (
                await process_micro.run_in_child_process(_resolve_host, host)
            ).decode()
        except OSError:
            self.dns_cache.setdefault(host, "")
        return await super().connect(use_tls, host, port)


def _resolve_host(host: str) -> bytes:
    """Return an address for `host`, preferring IPv4 because IPv6 often has no route."""
    sockets: Any = socket
    address_info = min(
        sockets.getaddrinfo(host, 0, 0, socket.SOCK_STREAM), key=lambda entry: entry[0]
    )
    return sockets.inet_ntop(*sockets.sockaddr(address_info[4])[:2]).encode()
