"""Asynchronous NTP client. The standard `ntptime` blocks, and does not validate replies."""

import os

from moteclaw.errors import Fault
from moteclaw.net.micro import dns, rtc, udp, wifi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.net.micro.network import Network

_NTP_TO_UNIX = 2_208_988_800
_MIN_VALID_TIME = 1_767_225_600  # 2026; a router with an unset clock may reply 1970


async def sync_clock(network: "Network") -> None:
    """Set the clock from the first of `ntp.servers` that replies. Raises Fault if none does."""
    if not wifi.get_station().isconnected():
        raise Fault("The board is not on WiFi. Set wifi.ssid and wifi.password.")
    nonce = os.urandom(8)  # a genuine reply echoes it

    def is_valid_reply(packet: bytes) -> bool:
        if len(packet) != 48 or packet[24:32] != nonce or packet[0] & 7 != 4:
            return False
        # The stratum, leap indicator or a zero timestamp marks an unsynchronized server.
        return 0 < packet[1] < 16 and packet[0] < 0xC0 and any(packet[40:44])

    for server in network.settings["ntp.servers"] * 2:
        if address := await dns.resolve_host(network, server):
            request = b"\x23" + bytes(39) + nonce
            if packet := await udp.send_request(address, 123, request, is_valid_reply):
                now = (int.from_bytes(packet[40:44], "big") - _NTP_TO_UNIX) % (1 << 32)
                if now >= _MIN_VALID_TIME:
                    rtc.adjust_clock(network, now)
                    network.log("Set the clock from " + server)
                    return
    network.failure_count += 1
    raise Fault(
        "The clock is not set, because no time server answered, and certificates cannot be "
        "checked without it. Allow DNS and UDP port 123, or change ntp.servers."
    )
