"""`moteclaw ports`."""

import click

from moteclaw_host.usb import ports, uf2


@click.command("ports")
def list_ports() -> None:
    """List the connected boards."""
    rows = [(port.device, port.description) for port in ports.find_ports()]
    rows += [(str(path), f"{chip} bootloader, ready to flash") for path, chip in uf2.find_drives()]
    if not rows:
        click.echo(ports.NO_BOARD_MESSAGE, err=True)
    for location, description in rows:
        click.echo(f"{location:<16}  {description}")
