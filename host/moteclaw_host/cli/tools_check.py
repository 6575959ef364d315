"""The check of a `--tools` directory, for the commands that send it to a board."""

import sys
from collections.abc import Iterable

import click

from moteclaw import Fault
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.common import conda
from moteclaw_host.common.boards import BoardProfile
lazy from moteclaw_host.sim.module_check import check_user_modules

no_check_option = click.option(
    "--no-check", is_flag=True, help="Do not load the --tools modules on a virtual board first."
)


def check_tools(files: Files, profile: BoardProfile, board_paths: Iterable[str] = ()) -> None:
    """Raise `Fault` if a module in `files` would not load. Print what could not be checked."""
    if sys.platform == "win32":
        warnings = ["The modules are unchecked, because the virtual board needs Linux or macOS."]
    elif not conda.has_micropython():  # a deploy downloads nothing
        warnings = [
            "The modules are unchecked, because this computer has no MicroPython. "
            "Run `moteclaw sim` once, which installs it."
        ]
    else:
        try:
            warnings = check_user_modules(files, profile, board_paths)
        except Fault as fault:
            raise Fault(f"{fault}\nYour tools were not used. Fix them, and try again.") from None
    for warning in warnings:
        click.echo(warning, err=True)
