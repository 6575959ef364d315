"""Non-blocking UDP request and response."""

import asyncio
import socket

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_TIMEOUT_MS = 1500


async def send_request(
    address: str, port: int, packet: bytes, is_valid_reply: "Callable[[bytes], bool]"
) -> bytes:
    """Send `packet` to the numeric `address`; return the first valid reply, or b"" on failure."""
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp_socket.setblocking(False)
        udp_socket.sendto(packet, socket.getaddrinfo(address, port, 0, socket.SOCK_DGRAM)[0][-1])
        start, is_expired = system.ticks_ms(), False
        while not is_expired:
            await asyncio.sleep(0.005)
            is_expired = system.ticks_diff(system.ticks_ms(), start) >= _TIMEOUT_MS
            try:
                if is_valid_reply(reply := udp_socket.recv(512)):
                    return reply
            except OSError:
                pass
    except OSError:
        pass
    finally:
        udp_socket.close()
    return b""
