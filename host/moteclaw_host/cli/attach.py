"""`moteclaw attach`."""

import asyncio
import os

import click

from moteclaw import Fault
from moteclaw_host.cli import options, profile_options
from moteclaw_host.node import config_editor, hardware
from moteclaw_host.node.base import config
from moteclaw_host.node.base.fleet_identity import get_connection_settings
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.usb import ports
from moteclaw_host.usb.link import Link
lazy from moteclaw_host.fleet import command_sender


@click.command("attach")
@profile_options.agent_option
@options.port_option
@click.argument("name")
def attach_board(name: str, port: str | None) -> None:
    """Attach a board that `moteclaw flash` has set up to the node, under a NAME such as shed.

    Its devices, rules and tools then appear in the node's agent.
    A running gateway applies the change immediately.
    For a board on the broker, the port is mqtt: and its mqtt.name.
    """
    profile, name = profile_options.load_profile(), name.strip().lower()
    other_boards = hardware.parse_board_ports(
        config.read_stored_settings(profile.name).get("boards", ())
    )
    other_boards.pop(name, None)
    if not (port and port.startswith(hardware.MQTT_PORT_PREFIX)):
        port = port or _select_unattached_port(other_boards)
        _require_unattached(port, other_boards)
        port = ports.get_stable_path(port)
    entries = [
        f"{other_name}={device_path}"
        for other_name, device_path in (*other_boards.items(), (name, port))
    ]
    hardware.parse_board_ports(entries)
    devices = _register_with_board(profile, name, port)
    config_editor.update_settings(profile.name, {"boards": entries})
    click.echo(f"{name} is attached, on {port}.\n{devices}")
    click.echo(
        "Chat in `moteclaw agent`. `moteclaw gateway` sets its clock and delivers its notices."
    )


def _register_with_board(profile: Profile, name: str, port: str) -> str:
    """Check that the board responds, register a serial one as attached, and list its devices."""
    if port.startswith(hardware.MQTT_PORT_PREFIX):
        member_name = port.removeprefix(hardware.MQTT_PORT_PREFIX)
        return str(
            asyncio.run(
                command_sender.send_command(
                    get_connection_settings(profile), member_name, {"op": "say", "text": "/devices"}
                )
            )
        )
    with Link(port) as link:
        try:
            link.request("node", step="attach", name=name)
        except Fault as fault:
            raise Fault(f"{fault}\nRun `moteclaw flash`, or `deploy` to update it.") from None
        return link.say("/devices")


def _select_unattached_port(attached: dict[str, str]) -> str:
    if not (free_ports := ports.find_other_ports(attached.values())):
        raise Fault(ports.NO_BOARD_MESSAGE)
    if len(free_ports) > 1:
        raise Fault(f"There are several boards: {', '.join(free_ports)}. Choose one with --port.")
    return free_ports[0]


def _require_unattached(port: str, attached: dict[str, str]) -> None:
    for name, attached_port in attached.items():
        if os.path.realpath(attached_port) == os.path.realpath(port):
            raise Fault(f"That board is attached as {name}. First run `moteclaw detach {name}`.")
