"""`moteclaw detach`."""

import click

from moteclaw import Fault
from moteclaw_host.cli import profile_options
from moteclaw_host.node import config_editor, hardware
from moteclaw_host.node.base import config
from moteclaw_host.node.hardware.safe_hold import SafeHold
from moteclaw_host.usb import ports
from moteclaw_host.usb.link import Link

_PORT_RELEASE_TIMEOUT_S = 3  # for a running gateway


@click.command("detach")
@profile_options.agent_option
@click.argument("name")
def detach_board(name: str) -> None:
    """Detach a board from the node, and release its port. It keeps its devices and rules."""
    profile, name = profile_options.load_profile(), name.strip().lower()
    attached = hardware.parse_board_ports(
        config.read_stored_settings(profile.name).get("boards", ())
    )
    if not (port := attached.pop(name, None)):
        raise Fault(f"No board {name} is attached. There is: {', '.join(attached) or 'none'}.")
    config_editor.update_settings(
        profile.name, {"boards": [f"{n}={p}" for n, p in attached.items()] or None}
    )
    SafeHold(profile).clear_flag(name)
    click.echo(f"{name} is detached.")
    if port.startswith(hardware.MQTT_PORT_PREFIX):
        return
    try:
        with ports.retry_open(lambda: Link(port), _PORT_RELEASE_TIMEOUT_S) as link:
            link.request("node", step="detach")
    except Fault as fault:
        click.echo(f"The board was not told, so it still saves up notices. {fault}", err=True)
