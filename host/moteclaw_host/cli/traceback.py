"""`moteclaw traceback`."""

from typing import TextIO

import click

from moteclaw_host.bundle.tracebacks import TracebackTranslator


@click.command("traceback")
@click.argument("file", type=click.File(encoding="utf-8", errors="replace"), default="-")
def translate_tracebacks(file: TextIO) -> None:
    """Copy a board's output from FILE or standard input, with its tracebacks translated.

    For example: ssh pi journalctl -fu moteclaw | moteclaw traceback
    """
    translator = TracebackTranslator()
    for line in file:
        click.echo(translator.translate_text(line), nl=False)
