"""`moteclaw devices`."""

import asyncio
import json
import sys

import click

from moteclaw import Fault
from moteclaw_host.cli import profile_options
from moteclaw_host.common.json_records import encode_record
from moteclaw_host.console.screen import Screen
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.drivers import declarations
from moteclaw_host.node.drivers.paths import HARDWARE_FILE
from moteclaw_host.node.factory import create_assistant
from moteclaw_host.node.hardware import Hands, Reading
from moteclaw_host.node.rules.engine import OfflineEngine


@click.command("devices")
@profile_options.agent_option
@click.option("--json", "as_json", is_flag=True, help="As one JSON list.")
def show_devices(as_json: bool) -> None:
    """Check hardware.json, and read every device of the node and its boards.

    The exit status is 1 if one has failed.
    """
    profile = profile_options.load_profile()
    declarations.load_records(OfflineEngine(profile), profile)
    readings, text = asyncio.run(_read_devices(profile, as_json))
    if as_json:
        click.echo(json.dumps(list(map(encode_record, readings)), ensure_ascii=False))
    else:
        Screen().show_event("", text)
    sys.exit(any(reading.problem for reading in readings))


async def _read_devices(profile: Profile, as_json: bool) -> tuple[list[Reading], str]:
    async with create_assistant(profile) as assistant:
        hands = assistant.part(Hands)
        if not (hands.list_boards() or as_json):
            raise Fault(
                f"There are no devices. Declare the node's own in "
                f"{profile.directory / HARDWARE_FILE}, "
                "or plug a board in and run `moteclaw attach NAME`."
            )
        readings = await hands.readings()
    return readings, "\n".join(map(_format_reading, readings)) or "There are no devices yet."


def _format_reading(reading: Reading) -> str:
    if reading.value is None:
        value = "failed" if reading.problem else "not read yet"
    elif reading.max_value == 1:
        value = "on" if reading.value else "off"
    else:
        value = f"{reading.value:g} {reading.unit}"
    return f"{reading.board:<12} {reading.name:<24} {value:<12} {reading.problem}".rstrip()
