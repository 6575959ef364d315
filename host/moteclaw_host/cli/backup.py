"""`moteclaw backup`."""

from pathlib import Path

import click

from moteclaw import Fault
from moteclaw_host.cli import options
from moteclaw_host.usb import backup, ports
from moteclaw_host.usb.maintenance import MaintenanceSession


@click.command("backup")
@options.port_option
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def back_up_board(port: str | None, file: Path) -> None:
    """Save the board's settings, data and user code to FILE, a new zip archive with your keys."""
    if file.exists() or not file.parent.is_dir():
        raise Fault(f"{file} exists already, or its directory does not. Choose another name.")
    with MaintenanceSession(ports.select_port(port)) as board:
        files = backup.read_user_files(board)
    backup.write_archive(file, files)
    click.echo(f"Saved {len(files)} files to {file}.")
