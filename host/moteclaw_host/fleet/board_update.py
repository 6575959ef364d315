"""Updates a board on the broker: serves a release from this computer, and follows its trial."""

import asyncio
import contextlib
import ipaddress
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import aiomqtt
from aiohttp import web

from moteclaw import Fault
from moteclaw.mqtt import topics
from moteclaw_host.bundle import release_key
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.release import Release
from moteclaw_host.common import boards
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.fleet import client
from moteclaw_host.fleet.command_sender import Fields, send_command

_TRIAL_TIMEOUT_S = 720  # a board that hangs on trial is reset after 10 minutes
_POLL_INTERVAL_S = 1
_STATUS_EXPIRY_S = 3
_RETAINED_TIMEOUT_S = 1  # for the broker to deliver the next retained status
_VIRTUAL_NETWORK = ipaddress.ip_network("192.0.2.0/24")  # of the simulator's boards


async def list_boards(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Return whether each board is online, by name. An offline member may also be a node."""
    statuses: dict[str, Fields] = {}
    try:
        async with client.create_client(settings) as connection:
            await connection.subscribe(topics.build_topic("+", "status"), 1)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETAINED_TIMEOUT_S * 5) as timeout:
                    async for message in connection.messages:
                        if message.retain:
                            timeout.reschedule(
                                asyncio.get_running_loop().time() + _RETAINED_TIMEOUT_S
                            )
                        with contextlib.suppress(Fault):
                            name = message.topic.value.split("/")[1]
                            statuses[name] = topics.decode_payload(bytes(message.payload))
    except aiomqtt.MqttError as error:
        raise Fault(client.format_connection_error(settings, error)) from None
    return {
        name: bool(status.get("online"))
        for name, status in sorted(statuses.items())
        if status.get("kind", "board") == "board"
    }


async def update_board(
    settings: Mapping[str, Any],
    name: str,
    build_release: Callable[[BoardProfile], Release],
    serve_address: str | None,
    report: Callable[[str], object],
) -> None:
    """Install the release for its type on the board `name`. Raise `Fault` unless it passes.

    `serve_address` is the HOST or HOST:PORT at which the board reaches this computer, or None to
    detect it. `report` receives each step's result.
    """
    if not (key_path := release_key.get_key_path()).exists():
        raise Fault(f"There is no release key. Restore {key_path}, or deploy once by USB.")
    status = await send_command(settings, name, {"op": "status"})
    if not isinstance(status, dict) or "release" not in status:
        raise Fault(
            f"{name} takes no updates. If it is a board, run `moteclaw deploy` by USB once."
        )
    new_release = build_release(boards.load_profile(status["board"]))
    address = serve_address or _find_local_address(settings["mqtt.url"], str(status.get("wifi")))
    async with _serve_files(new_release.files, address) as url:
        report(await send_command(settings, name, {"op": "say", "text": f"/update {url}"}))
        status = await _wait_for_outcome(settings, name)
    if status.get("release") != new_release.counter:
        raise Fault(f"{name} still runs its old version: {status.get('reset_cause')}.")
    report(f"It runs release {new_release.counter}.")


async def _wait_for_outcome(settings: Mapping[str, Any], name: str) -> Fields:
    """Return the board's first status without an update in progress."""
    deadline = time.monotonic() + _TRIAL_TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(Fault):  # it is restarting
            status = await send_command(settings, name, {"op": "status"}, expiry_s=_STATUS_EXPIRY_S)
            if "updating" not in status:
                return dict(status)
        await asyncio.sleep(_POLL_INTERVAL_S)
    raise Fault(
        f"{name} has not returned in {_TRIAL_TIMEOUT_S // 60} min. Check its power and WiFi."
    )


def _find_local_address(broker_url: str, wifi_status: str) -> str:
    """Return this computer's address towards the broker or, if that runs here, the board."""
    try:
        address = _get_source_address(str(urlsplit(broker_url).hostname))
        if ipaddress.ip_address(address).is_loopback:
            board_address = re.findall(r"\d+\.\d+\.\d+\.\d+", wifi_status)[-1]
            if ipaddress.ip_address(board_address) not in _VIRTUAL_NETWORK:
                return _get_source_address(board_address)
    except OSError, LookupError, ValueError:
        raise Fault("Cannot find this computer's address. Give it with --serve.") from None
    return address


def _get_source_address(host: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # selects a route, and sends nothing
        return str(probe.getsockname()[0])


@contextlib.asynccontextmanager
async def _serve_files(files: Files, address: str) -> AsyncIterator[str]:
    """Serve `files` under a random path, as they include the user's tools. Yield their URL."""
    token, (host, _, port) = secrets.token_urlsafe(12), address.partition(":")

    async def get_file(request: web.Request) -> web.Response:
        if (data := files.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        return web.Response(body=data)

    application = web.Application()
    application.router.add_get(f"/{token}/{{name}}", get_file)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, int(port or 0)).start()
        except (OSError, ValueError, OverflowError) as error:
            raise Fault(f"Cannot serve the release at {address}: {error}. Check --serve.") from None
        yield f"http://{host}:{runner.addresses[0][1]}/{token}"
    finally:
        await runner.cleanup()
