"""`moteclaw restore`."""

from pathlib import Path

import click

from moteclaw_host.cli import options
from moteclaw_host.usb import backup, ports
from moteclaw_host.usb.maintenance import MaintenanceSession


@click.command("restore")
@options.port_option
@options.yes_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_backup(port: str | None, yes: bool, file: Path) -> None:
    """Restore the files of a backup to a board, atomically. Its other files are kept."""
    files = backup.read_archive(file)
    with MaintenanceSession(ports.select_port(port)) as board:
        changed = backup.restore_files(board, files, options.create_confirm_callback(yes))
    click.echo(f"Restored. Of the backup's {len(files)} files, {len(changed)} had to be written.")
