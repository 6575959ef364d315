"""Runs an assistant in a background thread, behind a blocking interface for a terminal user."""

import asyncio
import signal
import sys
import threading
from collections.abc import Coroutine
from typing import Any, Self

from moteclaw_host.node.base.chats import Sender, get_chat_user, use_sender
from moteclaw_host.node.base.console_channel import ShowCallback
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.factory import create_assistant


def get_stop_signals() -> list[signal.Signals]:
    """Return SIGTERM, plus SIGHUP unless the process was started with nohup."""
    return [signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)


class TerminalSession:
    """With `is_long_running`, it also runs the jobs and tasks while no gateway does."""

    def __init__(
        self, profile: Profile, session: str, show: ShowCallback, is_long_running: bool
    ) -> None:
        self.assistant = create_assistant(profile, show)
        self.assistant.console_channel.is_attended = True
        self.assistant.console_channel.can_answer = sys.stdin.isatty()
        self._chat = "console:" + session.removeprefix("cli:")  # as PicoClaw names them
        self._is_long_running = is_long_running
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        for signal_number in get_stop_signals():
            signal.signal(signal_number, self._handle_signal)
        self.run(self._start_assistant())
        return self

    def __exit__(self, *exception_info: object) -> None:
        for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            # No signal may interrupt putting outputs in their safe states.
            signal.signal(signal_number, signal.SIG_IGN)
        self.run(self.assistant.__aexit__())

    def say(self, text: str, on_event: ShowCallback | None) -> str:
        """Send a prompt or command, and block until its reply."""
        request = {"op": "say", "text": text, "chat": self._chat}
        with use_sender(Sender(get_chat_user(self._chat), is_private=True)):
            return str(self.run(self.assistant.dispatcher.send_request(request, on_event)))

    def wait_for_background_tasks(self) -> None:
        """Block until every background task has reported its result."""
        self.run(self._join_background_tasks())

    async def _start_assistant(self) -> None:
        await self.assistant.__aenter__()
        self.assistant.open_channels(listen=False)
        if self._is_long_running or sys.stderr.isatty():  # a script would discard them
            self.assistant.console_channel.show_unread()
        if self._is_long_running:
            self.assistant.start_task(self.assistant.run_as_leader())
            self.assistant.start_supervised_task(self._poll_unread_messages)

    async def _poll_unread_messages(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.assistant.console_channel.show_unread()

    async def _join_background_tasks(self) -> None:
        conversations = self.assistant.conversations
        while pending_tasks := [
            task
            for conversation in conversations.values()
            for task in conversation.background_tasks
        ]:
            await asyncio.wait(pending_tasks)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        for conversation in list(self.assistant.conversations.values()):
            self._loop.call_soon_threadsafe(conversation.stop)
        sys.exit(128 + signal_number)

    def run[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
