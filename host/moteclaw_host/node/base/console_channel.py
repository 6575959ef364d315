"""The console channel. Messages sent while no user is present are stored in a file."""

from collections.abc import Callable

from moteclaw.dispatcher import Dispatcher
from moteclaw_host.common import storage
from moteclaw_host.node.base.channel import NodeChannel
from moteclaw_host.node.base.profile import Profile

ShowCallback = Callable[[str, str], None]  # receives a message's kind and text

_MAX_UNREAD_MESSAGES = 200


class ConsoleChannel(NodeChannel):
    name = "console"
    is_streaming = True
    is_attended = False  # whether a user reads the output of `show`
    can_answer = False  # whether that user can also answer questions

    def __init__(self, dispatcher: Dispatcher, profile: Profile, show: ShowCallback | None) -> None:
        super().__init__(dispatcher, ["default"])
        self._profile, self._show = profile, show
        self._path = profile.state_directory / "mailbox.json"

    async def send(self, chat: str, kind: str, text: str) -> None:
        if not self.is_attended:
            entry = f"[{self._profile.get_local_time():%b %d %H:%M}] {text}"
            with storage.edit_document(self._path, best_effort=True) as document:
                document["unread"] = [*document.get("unread", []), entry][-_MAX_UNREAD_MESSAGES:]
        if self._show:
            self._show(kind, text)

    def list_unread(self) -> list[str]:
        return list(storage.read_document(self._path).get("unread", []))

    def show_unread(self) -> None:
        if self._show and self.list_unread():
            with storage.edit_document(self._path, best_effort=True) as document:
                for entry in document.pop("unread", []):
                    self._show("notice", entry)
