"""`moteclaw settings`."""

import json

import click

from moteclaw import Fault
from moteclaw.runtime.cpython import get_zone_rule
from moteclaw.settings import loader
from moteclaw_host.cli import options
from moteclaw_host.usb.link import connect


@click.command("settings")
@options.port_option
@click.option("--reset", is_flag=True, help="Return KEY to its default.")
@click.argument("arguments", nargs=-1, metavar="[KEY [VALUE] [KEY VALUE]...]")
def edit_board_settings(port: str | None, reset: bool, arguments: tuple[str, ...]) -> None:
    """Show a board's settings, or change some and restart it.

    A VALUE of - is read without echo.
    """
    keys = [key.lower() for key in (arguments if reset else arguments[::2])]
    loader.validate_settings(dict.fromkeys(keys), "the command")
    changes: dict[str, str | None] = dict.fromkeys(keys) if reset else {}
    if not reset and len(arguments) > 1:
        changes = options.parse_setting_pairs(arguments)
    if changes.get("ca_file"):
        raise Fault("A root certificate is a file, so send it with `moteclaw flash --ca-file`.")
    if "timezone" in changes:
        changes["timezone_rule"] = get_zone_rule(changes["timezone"] or "UTC")
    with connect(port) as link:
        board_settings = link.request("settings", changes=changes)
        if changes:
            link.wait_for_restart()
            click.echo("Changed. The board has restarted.")
            return
    for key in keys or sorted(board_settings):
        click.echo(f"{key} = {json.dumps(board_settings[key], ensure_ascii=False)}")
