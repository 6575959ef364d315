"""Applies the core's check for superseded commands to a node's turns, which no board runs."""

import time
from typing import Any

from moteclaw import Fault
from moteclaw.reflex.superseded_commands import reject_superseded_command
from moteclaw_host.node.hardware.inventory import DeviceInventory
from moteclaw_host.node.hardware.relay import RequestHandler
from moteclaw_host.node.hardware.safe_commands import get_board_devices, is_safe_on_board
from moteclaw_host.node.hardware.types import ConfirmCallback, Fields


class SupersededCallGuard:
    """Runs in the leader process, through which every process's requests pass."""

    def __init__(self, inventory: DeviceInventory, send_request: RequestHandler) -> None:
        self._inventory, self._send_request = inventory, send_request
        self._safe_command_times: dict[tuple[str, str], float] = {}  # by board and output

    async def send_request(
        self, board_name: str, fields: Fields, confirm: ConfirmCallback | None
    ) -> Any:
        """Send `fields`, or raise Fault if it would undo an owner's /set since its prompt.

        `fields["prompted_at"]` is a time on the host's monotonic clock, and is not sent.
        """
        fields = dict(fields)
        prompted_at = fields.pop("prompted_at", None)
        if fields["op"] == "say" and not fields.get("read_only"):
            self._record_command(board_name, fields["text"])
        if fields.get("tool") != "set_device":
            return await self._send_request(board_name, fields, confirm)
        late_rejections: list[Fault] = []

        async def confirm_and_check(question: str) -> bool:
            if not (confirm and await confirm(question)):
                return False
            try:  # a command may have come while the question was open
                self._check_call(board_name, fields["arguments"], prompted_at)
            except Fault as fault:
                late_rejections.append(fault)
            return not late_rejections

        self._check_call(board_name, fields["arguments"], prompted_at)
        try:
            return await self._send_request(board_name, fields, confirm and confirm_and_check)
        except Fault:
            if late_rejections:
                raise late_rejections[0] from None
            raise

    def _record_command(self, board_name: str, text: str) -> None:
        command, output_name, *_ = *text.lower().split(), "", ""
        if command == "/set" and is_safe_on_board(self._inventory, board_name, text):
            self._safe_command_times[board_name, output_name] = time.monotonic()

    def _check_call(self, board_name: str, arguments: Fields, prompted_at: float | None) -> None:
        name = str(arguments.get("name")).strip().lower()
        if commanded_at := self._safe_command_times.get((board_name, name)):
            devices = get_board_devices(self._inventory, board_name)
            value = str(arguments.get("value"))
            reject_superseded_command(devices, name, value, commanded_at, prompted_at)
