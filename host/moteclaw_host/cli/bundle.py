"""`moteclaw bundle`."""

import sys
from pathlib import Path

import click

from moteclaw.runtime.tracebacks import USER_DIRECTORY
from moteclaw.settings import loader
from moteclaw_host.bundle import linux
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.cli import options, tools_check
from moteclaw_host.common import boards
from moteclaw_host.console import settings_wizard


@click.command("bundle")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@options.create_setting_options(include_wifi=False)
@options.tools_option
@tools_check.no_check_option
@options.yes_option
def create_bundle(
    directory: Path, tools: Path | None, no_check: bool, yes: bool, **flags: str | None
) -> None:
    """Build DIRECTORY, which runs on a Linux board that has MicroPython and no other Python.

    The settings come from flags and MOTECLAW_ variables, then from DIRECTORY if it is not new, or
    else the model and time zone of this computer. The rest are prompted for, unless --yes is
    given. A later run updates the code and keeps all other files.
    """
    if tools and tools.resolve().is_relative_to((directory / USER_DIRECTORY).resolve()):
        raise click.UsageError(f"The bundle replaces {tools}. Keep your sources outside it.")
    user_files = compile_user_modules(tools) if tools else None
    if user_files and not no_check:
        library_paths = [it.relative_to(directory).as_posix() for it in directory.glob("lib/**/*")]
        tools_check.check_tools(user_files, boards.load_profile(boards.LINUX), library_paths)
    selected_settings = loader.merge_layers(
        linux.load_stored_settings(directory), options.get_flag_settings(flags)
    )
    if flags["timezone"]:
        selected_settings.pop("timezone_rule", None)
    if sys.stdin.isatty() and not yes:
        selected_settings |= settings_wizard.prompt_model_settings(
            selected_settings
        ) | settings_wizard.prompt_telegram_settings(selected_settings)
    size_bytes = linux.write_directory(
        directory, loader.apply_defaults(selected_settings), user_files
    )
    click.echo(
        f"Wrote {directory} ({size_bytes // 1024} KB). It holds your keys. Next:\n"
        f"  1. Declare the devices in {directory / 'hardware.json'}.\n"
        "  2. Copy it to /opt/moteclaw on the board, which needs MicroPython 1.28 or newer.\n"
        "  3. There, ./run gives a console. To keep it running:\n"
        "     systemctl enable --now /opt/moteclaw/moteclaw.service"
    )
