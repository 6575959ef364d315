"""The board's fields in the status report, and the checks that `moteclaw doctor` requests."""

import asyncio
import json

from moteclaw import timezone
from moteclaw.agent.agent import Agent
from moteclaw.errors import Fault
from moteclaw.net.micro import wifi
from moteclaw.runtime import micro, partial
from moteclaw.runtime.board_profile import load_board_profile
from moteclaw.update import staging
from moteclaw.update.release import SIGNING_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from moteclaw.app.supervisor import Board
    from moteclaw.channels.telegram.channel import TelegramChannel


def get_board_status(board: "Board") -> "dict[str, object]":
    pins, minutes = board.pins, board.uptime_s // 60
    driven_pins = [f"{pin}={level}" for pin, level in pins.levels.items()]
    status_fields: dict[str, object] = {
        "uptime": f"{minutes // 1440} d {minutes // 60 % 24} h {minutes % 60} min",
        "reset_cause": board.reset_cause,
        "wifi": _describe_wifi(board),
        "pins_driven": ", ".join(driven_pins + [f"{pin}=PWM" for pin in pins.pwms]) or "none",
        "pins_usable": ", ".join([str(pin) for pin in pins.usable_pins["read"]]) or "none",
    }
    if board.safe_mode_reason:
        status_fields["safe_mode"] = board.safe_mode_reason
    if telegram := board.telegram:
        state = "working" if telegram.owners else "waiting to be paired: type /pair at the console"
        status_fields["telegram"] = telegram.error_message or state
    status_fields.update(_get_release_status())
    status_fields["free_heap"] = micro.collect_garbage()
    return status_fields


def _get_release_status() -> "dict[str, object]":
    status_fields: dict[str, object] = {}
    if staging.is_switch_pending():
        status_fields["updating"] = "on trial" if staging.is_on_trial() else "preparing"
    try:
        with open(SIGNING_FILE) as file:
            status_fields["release"] = json.load(file)["counter"]
        status_fields["board"] = load_board_profile()["name"]
    except (OSError, ValueError, LookupError, TypeError):  # it trusts no key
        pass
    return status_fields


def _describe_wifi(board: "Board") -> str:
    try:
        return wifi.describe_connection()
    except Fault as fault:
        return board.agent.client.network.wifi_error or str(fault)


async def run_diagnostics(board: "Board") -> "list[tuple[str, bool, str]]":
    """Return `(name, passed, details)` for each check. A WiFi failure skips the others."""
    network = board.agent.client.network
    results = [("settings", not board.safe_mode_reason, board.safe_mode_reason or "fine")]
    if errors := board.dispatcher.get_status().get("module_errors"):
        results.append(("tools", False, str(errors)))

    async def check_wifi() -> str:
        await network.wait_until_ready(False)
        return wifi.describe_connection()

    async def check_clock() -> str:
        return await timezone.get_iso_time(board.agent.settings, network)

    async def check_model() -> str:
        agent = Agent(resolved=dict(board.agent.settings, **{"limits.history_bytes": 1024}))
        agent.client = board.agent.client
        await agent.ask("Reply with the word OK.")
        return agent.settings["model"]

    async def check_telegram(telegram: "TelegramChannel") -> str:
        name = "@" + (await telegram.call_api("getMe"))["username"]
        if telegram.error_message:
            raise Fault(telegram.error_message)
        return name

    async def check_mqtt() -> str:
        for _ in range(100):
            if (state := str(board.dispatcher.get_status()["mqtt"])) == "connected":
                return board.agent.settings["mqtt.url"]
            await asyncio.sleep(0.2 * (state == "connecting"))
        raise Fault(state)

    checks: list[tuple[str, Callable[[], Awaitable[str]]]]
    checks = [("wifi", check_wifi), ("clock", check_clock), ("model", check_model)]
    if board.telegram:
        checks.append(("telegram", partial(check_telegram, board.telegram)))
    if board.agent.settings["mqtt.url"]:
        checks.append(("mqtt", check_mqtt))
    for check_name, check in checks:
        try:
            results.append((check_name, True, await check()))
        except Fault as fault:
            results.append((check_name, False, str(fault)))
            if check is check_wifi:
                break
    return results
