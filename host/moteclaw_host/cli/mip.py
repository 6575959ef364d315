"""`moteclaw mip`."""

from pathlib import Path

import click

from moteclaw import Fault
from moteclaw_host.bundle import libraries
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.user_modules import (
    LIBRARY_DIRECTORY,
    RESERVED_MODULE_NAMES,
    get_import_name,
)
from moteclaw_host.cli import options


@click.group("mip")
def manage_libraries() -> None:
    """Add third-party libraries to a directory of your own tools."""


@manage_libraries.command("install")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--tools",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory of your tool modules. The libraries go in its lib.",
)
@click.option("--index", "index_url", metavar="URL", help="Use this index, not micropython.org's.")
@options.yes_option
def install_libraries(
    sources: tuple[str, ...], tools: Path, index_url: str | None, yes: bool
) -> None:
    """Copy each SOURCE and its dependencies into your tools, from which they are deployed.

    A SOURCE is a micropython-lib name, github:OWNER/REPO, the URL of a package.json or a .py file,
    or a local file or directory. NAME@VERSION selects a version or a branch.
    """
    directory = tools / LIBRARY_DIRECTORY
    try:
        files: Files = {}
        for source in sources:
            files |= libraries.collect_library(source, index_url)
        files = _remove_built_in_modules(files)
        _confirm_overwrite(directory, files, yes)
        libraries.write_files(directory, files)
    except OSError as error:
        raise Fault(f"Cannot use {error.filename}: {error.strerror}.") from None
    for name in sorted(files):
        click.echo(f"Installed {directory / name}")


def _remove_built_in_modules(files: Files) -> Files:
    for name in sorted(set(map(get_import_name, files)).intersection(RESERVED_MODULE_NAMES)):
        click.echo(f"Skipped {name}, because a board has that module already.", err=True)
    return {
        name: data
        for name, data in files.items()
        if get_import_name(name) not in RESERVED_MODULE_NAMES
    }


def _confirm_overwrite(directory: Path, files: Files, yes: bool) -> None:
    changed_names = ", ".join(
        name
        for name, data in files.items()
        if (directory / name).exists() and (directory / name).read_bytes() != data
    )
    summary = f"{directory} has another version of {changed_names}."
    if changed_names and not options.create_confirm_callback(yes)(f"{summary} Replace it?"):
        raise Fault(f"{summary} Nothing was changed. Add --yes to replace it.")
