"""Progress indicators and notes on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress
from rich.status import Status


@contextlib.contextmanager
def show_progress_bar(title: str) -> Iterator[Callable[[float, float | None], None]]:
    """Display a progress bar and yield a `report_progress(done, total)` callback."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task(title, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)


def show_spinner(title: str) -> Status:
    return Console(stderr=True).status(title)


def print_note(text: str) -> None:
    Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)
