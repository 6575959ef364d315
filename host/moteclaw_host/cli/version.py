"""`moteclaw version`."""

import platform

import click

from moteclaw import __version__


@click.command("version")
def print_version() -> None:
    """Print the version."""
    click.echo(f"moteclaw {__version__} on Python {platform.python_version()}")
