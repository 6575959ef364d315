"""Asynchronous DNS resolver. The built-in one blocks the event loop until the server responds."""

import os

from moteclaw.net.micro import udp, wifi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.net.micro.network import Network


async def resolve_host(network: "Network", host: str) -> str:
    """Return the IPv4 address of `host`. Without a response, return the cached address or ""."""
    if (
        not host.strip("0123456789.")
        or host.endswith(".local")
        or not network.settings["wifi.ssid"]
    ):
        return network.dns_cache.get(host, host)  # numeric, or left to the built-in resolver
    if len(name := host.encode()) > 253:
        return ""
    server = wifi.get_station().ifconfig()[3]
    labels = [bytes((len(label),)) + label for label in name.split(b".") if label]
    query = os.urandom(2) + b"\1\0\0\1\0\0\0\0\0\0" + b"".join(labels) + b"\0\0\1\0\1"

    def is_valid_reply(reply: bytes) -> bool:
        return reply[:2] == query[:2] and reply[12 : len(query)] == query[12:]

    for _ in range(2):
        if reply := await udp.send_request(server, 53, query, is_valid_reply):
            if address := parse_first_address(reply, len(query)):
                network.dns_cache[host] = address
            break
    return network.dns_cache.get(host, "")


def parse_first_address(reply: bytes, offset: int) -> str:
    """Return the first A record in the answer section, which starts at `offset`, or ""."""
    is_answer = reply[2] & 0xF8 == 0x80 and not reply[3] & 0x0F  # and not an error
    for _ in range(reply[7] * is_answer):
        # a name is labels, then 0 or a pointer
        while offset < len(reply) and 0 < reply[offset] < 0xC0:
            offset += reply[offset] + 1
        offset += 1 if reply[offset : offset + 1] == b"\0" else 2
        record_type, size = (
            reply[offset : offset + 4],
            int.from_bytes(reply[offset + 8 : offset + 10], "big"),
        )
        offset += 10 + size
        if record_type == b"\0\1\0\1" and size == 4 and offset <= len(reply):
            return "%d.%d.%d.%d" % tuple(reply[offset - 4 : offset])
    return ""
