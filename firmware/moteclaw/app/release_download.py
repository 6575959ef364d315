"""Downloads a release's files to flash, on the connection that the model and Telegram also use."""

import asyncio

from moteclaw.errors import Fault, TransientError
from moteclaw.net.http_client import HttpRequest
from moteclaw.net.url import parse_url
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import load_board_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board

_READ_TIMEOUT_S = 20
_PART_TIMEOUT_S = 60
_MAX_RETRIES = 5  # consecutive ones without progress
_POLL_INTERVAL_S = 15  # of Telegram, if it shares the connection


class ReleaseDownloader:
    """A context in which Telegram polls only between two requests, as during a turn."""

    def __init__(self, board: "Board", url: str) -> None:
        try:
            self._origin, self._authority, self._path = parse_url(url)
        except ValueError:
            raise Fault("Write it as /update URL, such as /update http://192.168.1.10:8000/shed.")
        has_mqtt_tls = board.agent.settings["mqtt.url"].startswith("mqtts")
        if self._origin.use_tls and has_mqtt_tls and load_board_profile()["tls_sockets"] < 2:
            raise Fault("mqtts has this board's one TLS socket. Serve the release by http://.")
        self._board, self._polled_at_s = board, board.uptime_s
        telegram = board.telegram
        self._telegram = telegram if telegram and telegram.shares_connection else None

    def __enter__(self) -> "ReleaseDownloader":
        if self._telegram:
            self._telegram.pending_count += 1
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if self._telegram:
            self._telegram.pending_count -= 1

    async def download_file(self, names: "list[str]", path: str, max_bytes: int) -> None:
        """Join the release's files `names` in `path`. It stops soon after `max_bytes`."""
        with open(path, "wb") as file:
            for name in names:
                start_offset, retry_count, status = file.tell(), 0, 0
                while not status:
                    end_offset = file.tell()
                    try:
                        await self._wait_for_connection()
                        status = await self._download_part(name, file, start_offset, max_bytes)
                    except (Fault, MemoryError) as error:
                        retry_count = 0 if file.tell() > end_offset else retry_count + 1
                        if retry_count > _MAX_RETRIES:
                            raise _create_download_error(self._authority, error)
                    if not status:
                        await system.sleep_ms(250 << retry_count)
                if status != 200:
                    raise Fault(
                        f"{self._authority} answered {status} for {name}. Give the address of a "
                        "whole directory from `moteclaw release`. Redirects are not followed."
                    )

    async def _wait_for_connection(self) -> None:
        """Let a turn finish, and Telegram poll and send what it has queued."""
        board, telegram = self._board, self._telegram
        is_poll_due = board.uptime_s >= self._polled_at_s + _POLL_INTERVAL_S
        if telegram and telegram.username and not telegram.error_message:  # noqa: SIM102
            if is_poll_due or telegram.outbox:
                telegram.is_poll_claimed, self._polled_at_s = True, board.uptime_s
        while board.agent.busy or board.agent.client.is_claimed():
            await asyncio.sleep(0.1)
        system.collect_garbage()

    async def _download_part(self, name: str, file: "Any", offset: int, max_bytes: int) -> int:
        """Append what `file` lacks of the part that starts at `offset`. Return the HTTP status."""
        board = self._board
        directory, separator, query = self._path.partition("?")
        address = self._origin, self._authority, f"{directory.rstrip('/')}/{name}{separator}{query}"
        request = HttpRequest(board.agent.client, address, lambda: ("", tuple), _READ_TIMEOUT_S)
        with await request.open():
            deadline_s = board.uptime_s + _PART_TIMEOUT_S
            while request.response.status == 200 and offset <= max_bytes:
                if not (data := await request.read()):
                    break
                if board.uptime_s > deadline_s:
                    raise Fault(f"{self._authority} is too slow. Check the network.")
                file.write(data[file.tell() - offset :])
                offset += len(data)
        return request.response.status


def _create_download_error(authority: str, error: Exception) -> Exception:
    """The message of a TransientError has a remedy that applies only to a model's request."""
    if not isinstance(error, TransientError):
        return error
    return Fault(
        f"The connection to {authority} keeps failing, so nothing was changed. "
        "Check the address, the network and the server's firewall."
    )
