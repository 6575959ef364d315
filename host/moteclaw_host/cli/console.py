"""`moteclaw console`."""

import contextlib
import sys
import threading

import click

from moteclaw import Fault
from moteclaw_host.cli import options
from moteclaw_host.console import chat
from moteclaw_host.console.screen import Screen
from moteclaw_host.usb.link import Link, connect


@click.command("console")
@options.port_option
@click.option(
    "-m", "messages", multiple=True, metavar="TEXT", help="Send this and exit; repeatable."
)
@click.option("--logs", is_flag=True, help="Show the board's network log.")
def open_console(port: str | None, messages: tuple[str, ...], logs: bool) -> None:
    """Chat with a board. /help lists its commands, and /quit or Ctrl-D exits."""
    screen = Screen()
    event_screen = Screen(sys.stderr) if messages else screen

    def show_event(kind: str, text: str) -> None:
        if logs or not text.startswith("log: "):
            event_screen.show_event(kind, text)

    with connect(port, show_event) as link:
        if logs:
            link.request("logs")
            link.on_greeting = lambda: threading.Thread(
                target=_resubscribe_to_logs, args=(link,), daemon=True
            ).start()
        if not messages:
            chat.run_chat_loop(link, screen, lambda line: False)
        elif not all([chat.send_message(link, screen, message).is_ok for message in messages]):
            sys.exit(1)


def _resubscribe_to_logs(link: Link) -> None:
    with contextlib.suppress(Fault):
        link.request("logs")
