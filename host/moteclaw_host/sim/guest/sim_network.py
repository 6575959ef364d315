"""`network`, with a WiFi station and an access point."""

import sim_time
from sim_host import board, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STATUSES = board["statuses"]
_SCAN_MS = 2000
STA_IF, AP_IF = 0, 1
STAT_IDLE, STAT_CONNECTING, STAT_WRONG_PASSWORD, STAT_NO_AP_FOUND, STAT_GOT_IP = _STATUSES[:5]


class WLAN:
    IF_STA, IF_AP = STA_IF, AP_IF
    SEC_WPA_WPA2 = 0x00400006 if board["chip"].startswith("RP") else 4
    SEC_WPA3 = 0x01000004
    if board["chip"].startswith("RP"):

        def deinit(self) -> None:
            call("wifi_deinit")

    def __init__(self, interface: int = STA_IF) -> None:
        self._is_access_point = interface == AP_IF

    def active(self, on: "bool | None" = None) -> bool:
        return call("access_point_active" if self._is_access_point else "wifi_active", on)

    def scan(self) -> "list[tuple[Any, ...]]":
        sim_time.sleep_ms(_SCAN_MS)  # it blocks
        return [(bytes.fromhex(ssid), bytes(6), 1, rssi, 3, 0) for ssid, rssi in call("wifi_scan")]

    def connect(self, ssid: str, key: "str | None" = None, *, security: int = -1) -> None:
        call("wifi_connect", ssid, key or "", security == self.SEC_WPA3)

    def disconnect(self) -> None:
        call("wifi_disconnect")

    def isconnected(self) -> bool:
        return self.status() == STAT_GOT_IP

    def status(self, name: "str | None" = None) -> int:
        return call("wifi_fact", name) if name else board["statuses"][call("wifi_state")]

    def ifconfig(self) -> "tuple[str, ...]":
        if self._is_access_point:
            return call("access_point_address"), "255.255.255.0", "0.0.0.0", "0.0.0.0"
        return call("wifi_fact", "ip"), "255.255.255.0", "192.0.2.1", "192.0.2.1"

    def config(self, name: str = "", *, reconnects: "int | None" = None, **options: "Any") -> "Any":
        if self._is_access_point:
            return call("access_point_config", options)
        if options:
            raise ValueError("unknown config param")
        if reconnects is not None:
            return call("wifi_reconnects", reconnects)
        return bytes.fromhex(board["mac"]) if name == "mac" else call("wifi_fact", name)
