"""The `tasks` tool, which edits the list in tasks.md."""

import asyncio
import functools

from moteclaw import Fault, Tool, param
from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.workspace import tasks


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "tasks",
            "Your work list, tasks.md. Each is done once, or every `minutes`. "
            "`task` is its text, or a part.",
            functools.partial(run_tasks_action, profile),
            param("action", ("list", "add", "update", "enable", "disable", "remove", "run_now")),
            param("task", str, required=False),
            param("minutes", int, required=False),
            param("new_task", str, required=False),
            harmless=True,
        )
    ]


async def run_tasks_action(
    profile: Profile, action: str, task: str = "", minutes: int | None = None, new_task: str = ""
) -> str:
    if action == "list":
        return "\n".join(map(str, tasks.read_tasks(profile))) or "There are no tasks."
    if action in ("add", "enable", "run_now", "update") and profile.conversation.is_unattended:
        raise Fault("Scheduled work cannot schedule more. Do it now, or tell the owner.")
    if minutes is not None and not 0 <= minutes <= 999_999:
        raise Fault("minutes must be from 1 to 999999, or 0 for once.")
    profile.authorize_write()
    return await asyncio.to_thread(_apply_action, profile, action, task, minutes, new_task)


def _apply_action(
    profile: Profile, action: str, task: str, minutes: int | None, new_task: str
) -> str:
    if action == "add":
        return f"Added: {tasks.add_task(profile, task, minutes or 0)}"
    if action == "remove":
        return f"Removed: {tasks.remove_task(profile, task)}"
    if action == "run_now":
        return f"Due now: {tasks.mark_due(profile, task)}"
    if action != "update":
        return f"Now: {tasks.update_task(profile, task, enabled=action == 'enable')}"
    return f"Now: {tasks.update_task(profile, task, text=new_task or None, minutes=minutes)}"
