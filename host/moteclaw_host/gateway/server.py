"""Starts the gateway, and shuts it down in order."""

import asyncio
import asyncio.sslproto
import contextlib
import logging
import signal
import socket
from collections.abc import Callable

from moteclaw import Fault
from moteclaw.net.http_client import HttpClient
from moteclaw_host.common import http_sessions, storage
from moteclaw_host.common.http_fetch import fetch_url
from moteclaw_host.gateway import systemd
from moteclaw_host.gateway.recorder import Recorder
from moteclaw_host.node import channels
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.factory import create_assistant
from moteclaw_host.node.hardware import Hands
from moteclaw_host.node.http import tokens
from moteclaw_host.node.http.listener import create_listener
from moteclaw_host.node.terminal import get_stop_signals
lazy from moteclaw_host.gateway.routes import GatewayRoutes
lazy from moteclaw_host.node.google import Google

ShowCallback = Callable[[str, str], None]

_TLS_BUFFER_BYTES = 16 * 1024  # one TLS record


async def run_gateway(profiles: list[Profile], show: ShowCallback) -> None:
    """Run until SIGTERM, SIGHUP or SIGINT. The first profile's settings give the address."""
    _reject_shared_resources(profiles)
    limit_tls_buffers()
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, *get_stop_signals()):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    async with contextlib.AsyncExitStack() as stack:
        for profile in profiles:
            lock = profile.create_lock("gateway")
            if not lock.try_acquire():
                raise Fault(f"A gateway runs the profile {profile.name} already. Stop that first.")
            stack.callback(lock.release)
        listener = stack.enter_context(create_listener(profiles[0].settings, "gateway"))
        assistants = [create_assistant(profile, show) for profile in profiles]
        recorder, settings = Recorder(assistants[0]), profiles[0].settings
        stack.push_async_callback(recorder.close)
        # Closed after the assistants, so that requests for stopped turns get a response.
        http_stack = await stack.enter_async_context(contextlib.AsyncExitStack())
        storage.log.addHandler(_StorageWarningHandler(assistants))
        for assistant in assistants:
            await stack.enter_async_context(assistant)
            assistant.open_channels(listen=True)
            assistant.start_task(assistant.run_as_leader())
            if not assistant.settings["provider"]:
                assistant.log.warning("No model is set up. Run `moteclaw onboard`.")
        assistants[0].start_task(
            _serve_on_first_connection(listener, assistants, recorder, http_stack)
        )
        has_fleet_database = (
            settings["dashboard.enabled"] and (profiles[0].state_directory / "fleet.db").exists()
        )
        if settings["fleet.enabled"] or (
            has_fleet_database and assistants[0].part(Hands).list_boards()
        ):
            recorder.start()
        host, port = listener.getsockname()[:2]
        for extension in _list_google_extensions(assistants):
            with contextlib.suppress(Fault):  # a full disk
                extension.accounts.gateway_port = port
        _show_addresses(profiles, host, port, show)
        assistants[0].start_supervised_task(systemd.notify_watchdog)
        assistants[0].start_supervised_task(lambda: _send_heartbeats(assistants[0]))
        await stop_event.wait()


def limit_tls_buffers() -> None:
    """Shrink the buffer that asyncio allocates for each TLS connection, and for each read.

    Blocks of the default 256 KB fragment the C heap, so RSS would grow as connections are replaced.
    """
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES  # type: ignore[misc]


def _show_addresses(profiles: list[Profile], host: str, port: int, show: ShowCallback) -> None:
    """Show the gateway's URL, a new pairing code and the dashboard's link."""
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    show("", f"Listening on {url} for {', '.join(profile.name for profile in profiles)}")
    try:
        show("", f"Pairing code: {(code := tokens.create_pairing_code())}")
        if profiles[0].settings["dashboard.enabled"]:
            show("", f"Dashboard: {url}/#code={code}")
    except Fault as fault:  # a full disk must not keep the rules from running
        show("", f"Pairing code: none. {fault}")


def _list_google_extensions(assistants: list[Assistant]) -> list[Google]:
    return [
        assistant.part(Google) for assistant in assistants if assistant.settings["google.client_id"]
    ]


async def _serve_on_first_connection(
    listener: socket.socket,
    assistants: list[Assistant],
    recorder: Recorder,
    stack: contextlib.AsyncExitStack,
) -> None:
    """Load the web server on demand. The first client waits in the socket's backlog."""
    loop, connection_event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, connection_event.set)
    try:
        await connection_event.wait()
    finally:
        loop.remove_reader(listener)
    ca_file = assistants[0].settings["ca_file"]
    routes_class = await http_sessions.load_in_thread(lambda: GatewayRoutes, ca_file)
    routes = routes_class(assistants, _list_google_extensions(assistants), recorder)
    await stack.enter_async_context(routes.serve(listener))


async def _send_heartbeats(assistant: Assistant) -> None:
    """Ping `gateway.heartbeat_url`. Using the boards' `heartbeat_url` would mask a dead board."""
    while url := assistant.settings["gateway.heartbeat_url"]:
        with contextlib.closing(HttpClient(assistant.network)) as client:
            status, _ = await fetch_url(client, url, 30, max_response_bytes=0)
        if status >= 300:
            raise Fault(f"gateway.heartbeat_url answered {status}.")
        await asyncio.sleep(assistant.settings["heartbeat_s"])


def _reject_shared_resources(profiles: list[Profile]) -> None:
    profile_by_resource: dict[tuple[str, object], str] = {}
    for profile in profiles:
        names = (name for name in channels.SERVICES if name not in channels.DEVICE_SERVICES)
        token_keys = (channels.get_credential_keys(name)[0] for name in names)
        resources = {key: profile.settings[key] for key in token_keys} | {
            "workspace": profile.workspace
        }
        for resource_name, value in resources.items():
            owner = profile_by_resource.setdefault((resource_name, value), profile.name)
            if value and owner != profile.name:
                raise Fault(
                    f"{owner} and {profile.name} have one {resource_name}. Give each its own."
                )


class _StorageWarningHandler(logging.Handler):
    """Forwards storage warnings, such as a corrupt file, to the affected profile's owners."""

    def __init__(self, assistants: list[Assistant]) -> None:
        super().__init__(logging.WARNING)
        self._assistants, self._loop = assistants, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        for assistant in self._assistants:
            if text.startswith(f"{assistant.profile.state_directory}/"):
                self._loop.call_soon_threadsafe(
                    assistant.start_task, assistant.dispatcher.notify(text)
                )
