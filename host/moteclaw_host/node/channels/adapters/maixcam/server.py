"""The server for PicoClaw's MaixCam protocol: JSON objects over plain TCP."""

import asyncio
import json
import re
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple, override

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.channels.adapters.maixcam.framing import JsonStreamSplitter
from moteclaw_host.node.drivers import camera
from moteclaw_host.node.http.listener import create_listener

MAX_CONNECTIONS_PER_ADDRESS = 4  # a new connection evicts the oldest
MAX_BYTES_PER_SECOND = 256 * 1024  # from one address
_OBJECT_COST_BYTES, _CONNECTION_COST_BYTES = 256, 16 * 1024  # added to the rate limit
_MAX_WRITE_BUFFER_BYTES = 64 * 1024  # for each connection
_LABEL_PATTERN = re.compile(r"[\w-]+( [\w-]+)?")
# With these options the kernel detects a powered-off camera in about 30 seconds.
_KEEPALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 30_000,
}


class _Usage(NamedTuple):
    second: int  # on the monotonic clock
    used_bytes: int


class CameraServer:
    """Accepts cameras. `on_detection` receives a camera's address and a sanitized description."""

    def __init__(
        self,
        profile: Profile,
        on_connect: Callable[[], None],
        on_detection: Callable[[str, str], None],
    ) -> None:
        self.on_connect, self.on_detection = on_connect, on_detection
        self.cameras = camera.get_camera_states(profile)
        self.log = profile.log
        self._settings = profile.settings
        self._usage: dict[str, _Usage] = {}  # by address
        self._warned_at = -float("inf")
        self.allowed_addresses: list[str] = []

    def bind(self) -> socket.socket:
        self.allowed_addresses = camera.list_allowed_addresses(self._settings)
        if self._settings["maixcam.allow_public_bind"] and not self._settings["maixcam.allow_from"]:
            raise Fault("A camera has no password, so list their addresses in maixcam.allow_from.")
        return create_listener(self._settings, "maixcam")

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _CameraConnection(self), sock=listener)
        try:
            await asyncio.Future()
        finally:
            server.close()
            for transport in self._get_transports(""):
                transport.abort()

    def send_command(self, text: str, target_address: str = "") -> int:
        """Send `text` to `target_address`, or to all cameras. Return the connection count."""
        fields = {"type": "command", "timestamp": 0, "message": text, "chat_id": "default"}
        transports = self._get_transports(target_address)
        for transport in transports:
            transport.write(json.dumps(fields).encode())
            if transport.get_write_buffer_size() > _MAX_WRITE_BUFFER_BYTES:
                transport.abort()
        return len(transports)

    def consume_quota(self, address: str, cost_bytes: int) -> None:
        """Count `cost_bytes` against `address`, and raise `Fault` above `MAX_BYTES_PER_SECOND`."""
        now = int(time.monotonic())
        usage = self._usage.get(address)
        used_bytes = cost_bytes + (usage.used_bytes if usage and usage.second == now else 0)
        self._usage[address] = _Usage(now, used_bytes)
        if used_bytes > MAX_BYTES_PER_SECOND:
            raise Fault("too much in one second")

    def log_warning(self, text: str) -> None:
        """Log at most one warning a minute, so that a peer cannot flood the log."""
        if time.monotonic() - self._warned_at > 60:
            self._warned_at = time.monotonic()
            self.log.warning("maixcam: %s", text)

    def _get_transports(self, target_address: str) -> list[asyncio.Transport]:
        cameras = [
            state for address, state in self.cameras.items() if target_address in ("", address)
        ]
        return [
            transport
            for state in cameras
            for transport in state.connections
            if not transport.is_closing()
        ]


class _CameraConnection(asyncio.Protocol):
    _state: camera.CameraState | None = None
    _is_rejected = False

    def __init__(self, server: CameraServer) -> None:
        self._server, self._splitter = server, JsonStreamSplitter()

    @override
    def connection_made(self, transport: Any) -> None:
        self._transport, peer = transport, transport.get_extra_info("peername")
        self._address = (
            camera.normalize_address(peer[0], "A peer") if peer else "An unknown address"
        )
        if self._address not in self._server.allowed_addresses:
            return self._reject_connection("is not in maixcam.allow_from")
        try:
            self._server.consume_quota(self._address, _CONNECTION_COST_BYTES)
        except Fault:
            return self._reject_connection("connects too often")
        tcp_socket = transport.get_extra_info("socket")
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE_OPTIONS.keys() & vars(socket).keys():
            tcp_socket.setsockopt(
                socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_OPTIONS[name]
            )
        self._state = state = self._server.cameras.setdefault(self._address, camera.CameraState())
        state.connections.append(transport)
        state.last_message_at = time.monotonic()
        for oldest_transport in state.connections[:-MAX_CONNECTIONS_PER_ADDRESS]:
            oldest_transport.abort()
        self._server.on_connect()

    @override
    def data_received(self, data: bytes) -> None:
        assert self._state
        try:
            self._server.consume_quota(self._address, len(data))
            for fields in self._splitter.feed(data):
                self._server.consume_quota(self._address, _OBJECT_COST_BYTES)
                self._state.last_message_at = time.monotonic()
                if fields.get("type") == "person_detected":
                    self._record_detection(self._state, fields.get("data"))
        except Fault as fault:
            self._reject_connection(f"sent {fault}")

    @override
    def connection_lost(self, error: Exception | None) -> None:
        if self._state:
            self._state.connections.remove(self._transport)
            # a camera that sends only invalid data must not appear healthy
            if not self._is_rejected:
                self._state.disconnected_at = time.monotonic()

    def _record_detection(self, state: camera.CameraState, data: Any) -> None:
        """Record a detection, keeping no camera text but a `_LABEL_PATTERN` match."""
        if not (isinstance(data, dict) and _is_number_in_range(data.get("score"), 0, 1)):
            raise Fault("a detection without a score from 0 to 1")
        label = str(data.get("class_name") or "person").strip().lower()
        label = label if len(label) <= 24 and _LABEL_PATTERN.fullmatch(label) else "something"
        percent = round(100 * data["score"], 1)
        state.detections.append(camera.Detection(state.last_message_at, label, percent))
        description, box = f'"{label}", {percent:g} % sure', [data.get(key, "") for key in "xywh"]
        if all(_is_number_in_range(number, -100_000, 100_000) for number in box):
            description += ", at ({:.0f}, {:.0f}), size {:.0f}x{:.0f}".format(*box)
        self._server.on_detection(self._address, description)

    def _reject_connection(self, reason: str) -> None:
        self._server.log_warning(f"{self._address} {reason}, and was disconnected.")
        self._is_rejected = True
        self._transport.abort()


def _is_number_in_range(number: Any, low: float, high: float) -> bool:
    return type(number) in (int, float) and low <= number <= high
