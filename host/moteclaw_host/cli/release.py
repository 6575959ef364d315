"""`moteclaw release`."""

from collections.abc import Callable
from pathlib import Path

import click

from moteclaw_host.bundle import release, release_key
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.cli import options, tools_check
from moteclaw_host.common import boards
from moteclaw_host.common.boards import BoardProfile


def create_release_builder(
    tools: Path | None, no_check: bool
) -> Callable[[BoardProfile], release.Release]:
    """Compile `tools` now. The result checks them for a type of board, and builds its release."""
    user_files = compile_user_modules(tools) if tools else None

    def build_release(profile: BoardProfile) -> release.Release:
        if user_files and not no_check:
            tools_check.check_tools(user_files, profile)
        return release.build_release(profile, user_files)

    return build_release


@click.command("release")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--board",
    "name",
    required=True,
    type=click.Choice(boards.list_board_names(), False),
    help="The type of board, as its /status shows.",
)
@options.tools_option
@tools_check.no_check_option
def create_release(directory: Path, name: str, tools: Path | None, no_check: bool) -> None:
    """Write a signed update to DIRECTORY, for any web server.

    Without --tools, a board keeps the tools that it has.
    """
    is_new_key = not (key_path := release_key.get_key_path()).exists()
    new_release = create_release_builder(tools, no_check)(boards.load_profile(name))
    release.write_release(directory, new_release)
    size_kb = sum(map(len, new_release.files.values())) // 1024
    click.echo(
        f"Wrote release {new_release.counter} for {name} to {directory} ({size_kb} KB).\n"
        "Serve that directory, and send the board: /update URL"
    )
    if is_new_key:
        click.echo(
            f"Created the key {key_path}. Back it up. A board trusts it after `moteclaw deploy` "
            "by USB.",
            err=True,
        )
