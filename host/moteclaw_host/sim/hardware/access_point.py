"""The virtual board's WiFi access point, which is as strict as each port's driver."""

import errno
import socket
from typing import NamedTuple

ADDRESS = "192.168.4.1"
SECURITY_OPEN = 0
SECURITY_WPA_WPA2 = {"esp32": 4, "rp2": 0x00400006}
_WPA_PASSWORD_LENGTHS = range(8, 65)


class Credentials(NamedTuple):
    ssid: str
    password: str | None  # None if the network is open


class AccessPoint:
    """A test reaches the board's port 53 or 80 at `get_loopback_address`."""

    def __init__(self, port: str) -> None:
        self._is_esp32, self._wpa_security = port == "esp32", SECURITY_WPA_WPA2[port]
        self.broadcast_history: list[Credentials] = []  # each that it has been up with
        self._reserved_sockets: dict[int, socket.socket] = {}  # by the board's port
        self.power_off()

    def close(self) -> None:
        for reserved_socket in self._reserved_sockets.values():
            reserved_socket.close()

    def power_off(self) -> None:
        self.is_up = self._is_reported_active = False
        # An ESP32 is open by default, and every Pico has the same key.
        self._ssid, self._key = ("ESP_00002B", "") if self._is_esp32 else ("PICO002A", "picoW123")
        self._security = SECURITY_OPEN if self._is_esp32 else self._wpa_security

    def deinit_radio(self) -> None:
        """After a Pico's `deinit`, the access point is down but still reports that it is active."""
        self.is_up = False

    @property
    def credentials(self) -> Credentials:
        return Credentials(self._ssid, None if self._security == SECURITY_OPEN else self._key)

    def set_active(self, on: bool | None) -> bool:
        if on is not None:
            self.is_up = self._is_reported_active = bool(on)
            self._record_broadcast()
        return self._is_reported_active

    def set_config(self, options: dict[str, str | int]) -> None:
        """On an ESP32, `key` does not set the mode, and the interface must be active."""
        if options.keys() - {"ssid", "key", "security"}:
            raise ValueError("unknown config param")
        key, security = str(options.get("key", self._key)), options.get("security", self._security)
        if self._is_esp32 and not self.is_up:
            raise OSError("Wifi Invalid Mode")
        if security not in (SECURITY_OPEN, self._wpa_security):
            raise OSError("Wifi Invalid Argument")
        if security != SECURITY_OPEN and len(key) not in _WPA_PASSWORD_LENGTHS:
            raise OSError("Wifi Invalid Password")
        self._ssid, self._key = str(options.get("ssid", self._ssid))[:32], key
        self._security = int(security)
        self._record_broadcast()

    def get_address(self) -> str:
        return ADDRESS if self.is_up else "0.0.0.0"

    def get_loopback_address(self, port: int) -> tuple[str, int]:
        """Return the address that the guest binds for `port`. Raise OSError while it is down."""
        if not self.is_up:
            raise OSError(errno.EHOSTUNREACH)
        if port not in self._reserved_sockets:
            # It keeps the port from other processes, and receives nothing.
            reserved = socket.socket(type=socket.SOCK_DGRAM if port == 53 else socket.SOCK_STREAM)
            reserved.bind(("127.0.0.1", 0))
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if port == 53:
                reserved.connect(reserved.getsockname())
            self._reserved_sockets[port] = reserved
        return self._reserved_sockets[port].getsockname()

    def _record_broadcast(self) -> None:
        if self.is_up:
            self.broadcast_history.append(self.credentials)
