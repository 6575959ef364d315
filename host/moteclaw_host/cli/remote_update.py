"""The rollout that `moteclaw deploy --port mqtt:NAME` and `moteclaw fleet update` share."""

import asyncio
from pathlib import Path

import click

from moteclaw import Fault
from moteclaw_host.cli import profile_options
from moteclaw_host.cli.release import create_release_builder
from moteclaw_host.common.formatting import escape_unprintable
from moteclaw_host.fleet import board_update, mosquitto_config
from moteclaw_host.node.base.fleet_identity import get_connection_settings


def update_boards(
    names: list[str], tools: Path | None, no_check: bool, serve_address: str | None
) -> None:
    """Update the boards `names` in order, or else all that are online. Stop at a failure."""
    settings = get_connection_settings(profile_options.load_profile())
    build_release = create_release_builder(tools, no_check)
    names = list(dict.fromkeys(map(mosquitto_config.validate_member_name, names)))
    if not names:
        for name, is_online in asyncio.run(board_update.list_boards(settings)).items():
            if is_online:
                names.append(name)
            else:
                click.echo(f"{escape_unprintable(name)} is offline, and is skipped.", err=True)
    if not names:
        raise Fault("No board is online on the broker.")
    for index, name in enumerate(names):

        def report_step(text: str, name: str = name) -> None:
            click.echo(escape_unprintable(f"{name}: {text}"))

        try:
            asyncio.run(
                board_update.update_board(settings, name, build_release, serve_address, report_step)
            )
        except Fault as fault:
            remaining_names = ", ".join(names[index + 1 :])
            summary = f" Not updated: {remaining_names}." * bool(remaining_names)
            raise Fault(escape_unprintable(f"Updating {name} failed. {fault}{summary}")) from None
