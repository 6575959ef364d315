"""Starts the trial of a release or of new settings, and then confirms it or gives it up.

The installer rolls back a trial that restarts before it is confirmed, whatever the cause. The
previous version writes the plan's "trial", so its fields are a stored format:

"title" names the change. "channels" are those to reach again, and "owner" is a Telegram owner who
must remain one. "faults" are those that the board already had. With "restores_data", a rollback
includes the data files. With a "url", the rest of that release is installed afterwards.
"""

import os

from moteclaw import storage
from moteclaw.app.restart import restart_board
from moteclaw.errors import Fault
from moteclaw.net.micro import wifi
from moteclaw.runtime import system
from moteclaw.update import staging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board

_CHECK_INTERVAL_S = 2
_TRIAL_TIMEOUT_S = 300
_MAX_REPLY_WAIT_S = 20
_NEVER_S = 1 << 29


def require_no_switch() -> None:
    if staging.is_switch_pending():
        raise Fault("An update or a change of settings is in progress. Try again in a minute.")


def begin_switch() -> None:
    """Create the staging directory. Raise Fault if another switch is using it."""
    require_no_switch()
    try:
        staging.create_staging_directory()
    except OSError:
        raise Fault("The flash is full, so nothing was changed. Delete some files.")


def create_trial(board: "Board", chat: str) -> "dict[str, Any]":
    """Return a trial that requires what works now, and the channel of `chat`."""
    status, (channel, _, sender) = board.dispatcher.get_status(), chat.partition(":")
    channels = _list_working_channels(board, status)
    if channel in ("telegram", "mqtt") and channel not in channels:
        channels.append(channel)
    is_owner = channel == "telegram" and board.telegram and sender in board.telegram.owners
    faults = list(_find_faults(board, status))
    return {"channels": channels, "owner": sender if is_owner else "", "faults": faults}


def commit_switch(
    board: "Board", moves: "list[list[str]]", removals: "list[str]", trial: "dict[str, Any]"
) -> None:
    """Stage the running version's installer and the plan, and restart once the reply is sent."""
    with open(staging.INSTALLER_PATH, "rb") as source:  # noqa: SIM117
        with open(staging.STAGED_INSTALLER_PATH, "wb") as destination:
            while data := source.read(512):
                destination.write(data)
    storage.save_document(staging.PLAN_PATH, {"moves": moves, "removals": removals, "trial": trial})
    storage.write_atomically(staging.TRIGGER_PATH, staging.TRIGGER_SOURCE)
    system.spawn(_restart_after_reply(board, "it is trying " + trial["title"]))


async def _restart_after_reply(board: "Board", cause: str) -> None:
    for _ in range(_MAX_REPLY_WAIT_S):
        await system.sleep_ms(1000)
        if not (board.telegram and board.telegram.outbox):
            break
    while True:  # the switch is committed, so there is no way to give up
        try:
            await restart_board(board, cause)
        except MemoryError:
            await system.sleep_ms(1000)


def resume_switch(board: "Board") -> None:
    """At start-up, schedule the trial's checks, or else clean up and report a rollback."""
    if staging.is_on_trial():
        board.task_due_s["trial"] = _CHECK_INTERVAL_S
        return
    if staging.get_file_size(staging.PLAN_PATH) > 0:  # otherwise a download was interrupted
        system.spawn(_report_restart(board))
    staging.remove_staging_directory()


async def _report_restart(board: "Board") -> None:
    await system.sleep_ms(1000)  # the console has yet to start
    for channel in board.dispatcher.channels:
        if channel is not board.telegram:  # which reports every restart
            await channel.notify("notice", f"I have restarted: {board.reset_cause}.")


async def check_trial(board: "Board") -> int:
    """Confirm the trial, or restart to roll it back. Return the seconds until the next check."""
    if not staging.is_on_trial():  # the last check failed after it had confirmed
        return _NEVER_S
    trial, status = storage.load_document(staging.PLAN_PATH)["trial"], board.dispatcher.get_status()
    for fault, description in _find_faults(board, status).items():
        if fault not in trial["faults"]:
            await restart_board(board, description.rstrip("."))
    if staging.get_file_size(staging.RULES_RAN_PATH) < 0:
        open(staging.RULES_RAN_PATH, "wb").close()
    if channel := _find_unreached_channel(board, status, trial):
        if board.uptime_s >= _TRIAL_TIMEOUT_S:
            details = f". {status[channel]}".rstrip(".") if channel in status else ""
            await restart_board(board, f"it did not reach its owner by {channel} in 5 min{details}")
        return _CHECK_INTERVAL_S
    __import__("__main__").restart_timer.deinit()
    os.rename(staging.TRIAL_MAIN_PATH, "main.py")
    staging.remove_staging_directory()
    system.spawn(board.dispatcher.notify(f"The trial of {trial['title']} has passed."))
    if trial.get("url"):
        await _finish_release(board, trial["url"])
    return _NEVER_S


async def _finish_release(board: "Board", url: str) -> None:
    try:
        await board.dispatcher.execute_request({"op": "say", "text": "/update " + url}, None)
    except Fault as fault:
        await board.dispatcher.notify(f"The new root certificates were not installed. {fault}")


def _find_faults(board: "Board", status: "dict[str, object]") -> "dict[str, str]":
    """Return a description of each fault that keeps stored rules from running, by a stable key."""
    faults: dict[str, str] = {
        key: f"of this fault: {status[key]}"
        for key in ("safe_mode", "module_errors")
        if key in status
    }
    for name, device in board.dispatcher.engine.devices.items() if board.dispatcher.engine else ():
        if problem := getattr(device.driver, "problem", ""):
            faults["device " + name] = f"{name} {problem}"
    return faults


def _list_working_channels(board: "Board", status: "dict[str, object]") -> "list[str]":
    telegram, is_online = board.telegram, wifi.is_connected()
    states = (
        ("wifi", is_online),
        ("telegram", is_online and telegram and telegram.username and not telegram.error_message),
        ("mqtt", is_online and status.get("mqtt") == "connected"),
    )
    return [channel for channel, is_working in states if is_working]


def _find_unreached_channel(
    board: "Board", status: "dict[str, object]", trial: "dict[str, Any]"
) -> str:
    working_channels, telegram = _list_working_channels(board, status), board.telegram
    for channel in trial["channels"]:
        if channel not in working_channels:
            return channel
    if telegram and "telegram" in trial["channels"]:
        if not telegram.is_caught_up:  # a long poll would take 50 s to show that polling works
            telegram.is_poll_claimed = True
            telegram.client.interrupt_long_poll()
        is_owner = not trial["owner"] or trial["owner"] in telegram.owners
        if telegram.outbox or not (telegram.is_caught_up and is_owner):
            return "telegram"
    return ""
