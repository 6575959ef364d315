"""The systemd unit file and watchdog notifications."""

import asyncio
import os
import socket
import sys

from moteclaw_host.node.base import config

_UNIT_TEMPLATE = """\
[Unit]
Description=moteclaw gateway
StartLimitIntervalSec=0

[Service]
Type=notify
{environment}
ExecStart={program} gateway{agents}
ExecStopPost={program} gateway safe{agents}
Restart=always
RestartSec=5
WatchdogSec=60
KillMode=mixed
TimeoutStopSec=20
UMask=0077

[Install]
WantedBy=default.target
"""


def render_unit(profile_names: list[str]) -> str:
    """Return a user unit that makes outputs safe, then restarts a gateway that dies or hangs."""
    variables = {"MOTECLAW_HOME": config.get_home_directory()}
    if os.environ.get("MOTECLAW_ENV_FILE"):
        variables["MOTECLAW_ENV_FILE"] = config.list_env_files(config.DEFAULT_PROFILE)[0]
    return _UNIT_TEMPLATE.format(
        environment="\n".join(
            f"Environment={_quote_argument(f'{key}={value}')}" for key, value in variables.items()
        ),
        program=f"{_quote_argument(sys.executable)} -P -m moteclaw_host",
        agents="".join(f" --agent {name}" for name in profile_names),
    )


async def notify_watchdog() -> None:
    """Send READY=1, then WATCHDOG=1 periodically from the event loop."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    interval_s = int(os.environ.get("WATCHDOG_USEC", 60_000_000)) / 3e6
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.setblocking(False)
        notify_socket.connect("\0" + address[1:] if address[0] == "@" else address)
        notify_socket.send(b"READY=1")
        while True:
            await asyncio.sleep(interval_s)
            notify_socket.send(b"WATCHDOG=1")


def _quote_argument(argument: str) -> str:
    return '"' + argument.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
