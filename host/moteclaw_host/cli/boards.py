"""`moteclaw boards`."""

from collections.abc import Iterable

import click

from moteclaw.board.pin_policy import PinPolicy
from moteclaw_host.common import boards


@click.command("boards")
@click.argument("name", required=False, type=click.Choice(boards.list_board_names(), False))
def list_boards(name: str | None) -> None:
    """List the supported boards and their pins."""
    for profile in map(boards.load_profile, [name] if name else boards.list_board_names()):
        default_policy = PinPolicy(profile, None, ())
        opt_in_policy = PinPolicy(profile, None, profile["pins"]["all"])
        outputs, inputs = (
            default_policy.list_usable_pins("write"),
            default_policy.list_usable_pins("read"),
        )
        rows = {
            "usable": _format_pins(outputs),
            "input only": _format_pins(pin for pin in inputs if pin not in outputs),
            "analog": _format_pins(default_policy.list_usable_pins("analog")),
            "opt-in": _format_pins(
                pin for pin in opt_in_policy.list_usable_pins("read") if pin not in inputs
            ),
        }
        title = profile["title"] + ("" if profile["wifi"] else ", no WiFi")
        click.echo(f"{click.style(profile['name'], bold=True)}: {title}")
        for label, pins in rows.items():
            if pins:
                click.echo(f"  {label:<12}{pins}")
        click.echo()
    click.echo("An opt-in pin needs care, and works once it is in the setting pins.opt_in.")
    if not name:
        click.echo("For a small Linux board, `moteclaw bundle` builds a directory to copy.")


def _format_pins(pins: Iterable[int | str]) -> str:
    return " ".join(map(str, pins))
