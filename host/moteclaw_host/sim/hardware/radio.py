"""The virtual board's WiFi interface and RTC, with fake DNS and NTP servers."""

import calendar
import errno
import select
import socket
import struct
from typing import NamedTuple

from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware import access_point

IDLE, CONNECTING, WRONG_PASSWORD, NO_AP_FOUND, GOT_IP, HANDSHAKE_TIMEOUT = range(6)
STATUS_CODES = {"esp32": (1000, 1001, 202, 201, 1010, 15), "rp2": (0, 1, -3, -2, 3)}
EPOCHS = {"esp32": 946_684_800, "rp2": 0}
_BOOT_YEARS = {"esp32": 2000, "rp2": 2021}
_CONNECT_DELAY_MS = 30
_NTP_TO_UNIX = 2_208_988_800


class _ConnectionRequest(NamedTuple):
    ssid: str
    password: str
    due_ms: int
    requests_wpa3: bool


class Radio:
    def __init__(self, profile: BoardProfile, networks: dict[str, str], clock: Clock) -> None:
        self._clock = clock
        self.networks = networks  # those in range, with their passwords
        self.wpa3_ssids: set[str] = set()  # the networks that do not accept WPA2
        self.accepts_any_network = False
        self.access_point = access_point.AccessPoint(profile["port"])
        self.ntp_blocked = False
        self.loopback_only = False  # refuse every other host, as tests must
        self.handshake_count = 0
        self.ntp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.ntp.bind(("127.0.0.1", 0))
        self.dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.dns.bind(("127.0.0.1", 0))
        self.dns_silent = False
        self.is_stalled = False  # connected, but drops all traffic until the radio restarts
        self._hostnames: dict[str, str] = {}  # by placeholder address
        self._is_esp32 = profile["port"] == "esp32"
        self._boot_time = calendar.timegm((_BOOT_YEARS[profile["port"]], 1, 1, 0, 0, 0))
        self.power_off()

    def power_off(self) -> None:
        self._active, self._failure, self._reconnect_limit = False, 0, -1
        self._connection_request: _ConnectionRequest | None = None
        self.access_point.power_off()
        self.set_clock(self._boot_time)

    def read_clock(self) -> int:
        return self.read_clock_ms() // 1000

    def read_clock_ms(self) -> int:
        return round((self._clock.time() + self._clock_offset_s) * 1000)

    def set_clock(self, now: int) -> None:
        self._clock_offset_s = now - self._clock.time()

    def set_wifi_active(self, on: bool | None) -> bool:
        if on is not None:
            self.is_stalled = self.is_stalled and bool(on or not self._is_esp32)
            self._active, self._connection_request = (
                bool(on),
                self._connection_request if on else None,
            )
        return self._active

    def deinit_wifi(self) -> None:
        """Power off a Pico's radio, which `set_wifi_active` does not."""
        self.set_wifi_active(False)
        self.access_point.deinit_radio()
        self.is_stalled = False

    def scan_networks(self) -> list[tuple[str, int]]:
        """Return each network's SSID in hexadecimal, and its signal. The first is strongest."""
        if not self._active:
            raise OSError("STA must be active" if self._is_esp32 else errno.EPERM)
        if self._is_esp32 and self.get_wifi_state() == CONNECTING:
            return []
        return [
            (ssid.encode(errors="surrogateescape").hex(), -40 - index)
            for index, ssid in enumerate(self.networks)
        ]

    def set_reconnect_limit(self, limit: int) -> None:
        if not self._is_esp32:
            raise ValueError("unknown config param")
        self._reconnect_limit = limit

    def connect_wifi(self, ssid: str, password: str, requests_wpa3: bool = False) -> None:
        if requests_wpa3 and self._is_esp32:
            raise TypeError("extra keyword arguments given")
        if not self._active or self.get_wifi_state() == CONNECTING:
            raise OSError("Wifi Internal State Error")
        due_ms = self._clock.elapsed_ms + _CONNECT_DELAY_MS
        self._connection_request = _ConnectionRequest(ssid, password, due_ms, requests_wpa3)
        self._clock.schedule_event(due_ms)

    def disconnect_wifi(self) -> None:
        self._connection_request = None

    def get_wifi_state(self) -> int:
        if not self._connection_request:
            return IDLE
        ssid, password, due_ms, requests_wpa3 = self._connection_request
        if self._clock.elapsed_ms < due_ms:  # an ESP32 repeats its last failure meanwhile
            return self._failure if self._is_esp32 and self._failure else CONNECTING
        state = GOT_IP if self.networks.get(ssid) == password else WRONG_PASSWORD
        is_wpa3 = ssid in self.wpa3_ssids
        if self._is_esp32 and state == WRONG_PASSWORD and not is_wpa3:
            state = HANDSHAKE_TIMEOUT
        is_compatible = self._is_esp32 or requests_wpa3 == is_wpa3
        state = state if ssid in self.networks and is_compatible else NO_AP_FOUND
        state = GOT_IP if self.accepts_any_network else state
        self._failure = 0 if state in (GOT_IP, HANDSHAKE_TIMEOUT) else state
        # An ESP32 reports this failure only once it has stopped retrying.
        return CONNECTING if state == HANDSHAKE_TIMEOUT and self._reconnect_limit < 0 else state

    def get_wifi_property(self, name: str) -> str | int:
        if not self._connection_request or self.get_wifi_state() != GOT_IP:
            if name == "rssi":
                raise OSError("Wifi Not Connected")
            return "0.0.0.0" if name == "ip" else ""
        properties: dict[str, str | int] = {
            "ip": "192.0.2.42",
            "rssi": -58,
            "ssid": self._connection_request.ssid,
        }
        if name not in properties:
            raise ValueError("unknown config param")
        return properties[name]

    def route_host(self, host: str, port: int) -> tuple[str, int]:
        if host == access_point.ADDRESS:
            return self.access_point.get_loopback_address(port)
        if self.get_wifi_state() != GOT_IP or self.is_stalled:
            raise OSError(errno.EHOSTUNREACH)
        if port in (53, 123):
            self._clock.schedule_event(self._clock.elapsed_ms + 1, self.answer_queries)
            return (self.dns if port == 53 else self.ntp).getsockname()
        host = self._hostnames.get(host, host)
        if self.loopback_only and host not in ("localhost", "127.0.0.1"):
            raise OSError(-202)  # the ESP32's error for a failed name lookup
        return host, port

    def simulate_tls_handshake(self, verifies: bool) -> None:
        if verifies and self._clock_offset_s < -86_400:
            raise ValueError("\nThe certificate validity starts in the future\n")
        self.handshake_count += 1

    def answer_queries(self) -> None:
        """Answer the pending DNS and NTP queries."""
        for server in select.select([self.dns, self.ntp], [], [], 0)[0]:
            self._answer_dns() if server is self.dns else self._answer_ntp()

    def _answer_dns(self) -> None:
        """Assign each name a placeholder address, which `route_host` maps back to the name."""
        query, client = self.dns.recvfrom(512)
        labels, offset = [], 12
        while size := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + size].decode())
            offset += size + 1
        name = ".".join(labels)
        addresses = {name: address for address, name in self._hostnames.items()}
        address = addresses.get(name, f"198.51.100.{len(addresses) + 1}")
        self._hostnames[address] = name
        alias = b"\xc0\x0c\0\5\0\1\0\0\0\x3c\0\6\3cdn\xc0\x0c"
        record = b"\3cdn\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(address)
        if not self.dns_silent:
            header = query[:2] + b"\x81\x80\0\1\0\2\0\0\0\0"
            self.dns.sendto(header + query[12:] + alias + record, client)

    def _answer_ntp(self) -> None:
        request, client = self.ntp.recvfrom(128)
        if len(request) == 48 and not self.ntp_blocked:
            timestamp = struct.pack(">Q", int((self._clock.time() + _NTP_TO_UNIX) * 2**32) % 2**64)
            self.ntp.sendto(
                b"\x24\x02" + bytes(14) + timestamp + request[40:] + timestamp * 2, client
            )
