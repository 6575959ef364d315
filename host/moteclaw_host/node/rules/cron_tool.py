"""The `cron` tool: scheduled reminders and prompts."""

import asyncio
import functools

from moteclaw import Fault, Tool, param
from moteclaw_host.node.agent.conversation import require_conversation
from moteclaw_host.node.base.chats import current_sender, get_chat_user
from moteclaw_host.node.base.console_channel import ConsoleChannel
from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.rules import jobs

_optional_param = functools.partial(param, required=False)


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "cron",
            "Reminders and schedules, in local time. The message is sent as it is, or with "
            "deliver false is a prompt for you.",
            functools.partial(run_cron_action, profile),
            param("action", ("add", "list", "remove", "enable", "disable")),
            _optional_param("message", str),
            _optional_param("at_seconds", int, "From now"),
            _optional_param("at", str, "2027-05-01 18:30"),
            _optional_param("every_seconds", int),
            _optional_param("cron_expr", str),
            _optional_param("deliver", bool),
            _optional_param("job_id", str),
            harmless=True,
        )
    ]


async def run_cron_action(
    profile: Profile,
    action: str,
    message: str = "",
    at_seconds: int = 0,
    at: str = "",
    every_seconds: int = 0,
    cron_expr: str = "",
    deliver: bool = True,
    job_id: str = "",
) -> str:
    if action == "list":
        return jobs.format_jobs(profile)
    conversation = require_conversation()
    if action in ("add", "enable") and conversation.is_unattended:
        raise Fault("Scheduled work cannot schedule more. Do it now, or tell the owner.")
    timing = {"in_s": at_seconds, "at": at, "every_s": every_seconds, "cron": cron_expr}
    timing = {key: value for key, value in timing.items() if value}
    if action == "add" and len(timing) != 1:
        raise Fault("Give exactly one of at_seconds, at, every_seconds and cron_expr.")
    profile.authorize_write()
    if action != "add":
        return await asyncio.to_thread(jobs.change_job, profile, action, job_id, by_owner=False)
    channel, _ = conversation.assistant.resolve_chat(conversation.chat)
    destination = conversation.chat if channel and not isinstance(channel, ConsoleChannel) else ""
    job = timing | {"then": jobs.build_message_actions(message, deliver), "to": destination}
    if not deliver and current_sender.get() == (person := get_chat_user(conversation.chat), True):
        job["by"] = person
    result = await asyncio.to_thread(jobs.add_job, profile, job)  # blocks on disk I/O
    if not profile.create_lock("duty").is_locked():
        result += (
            " Tell the owner that it runs only while `moteclaw gateway` does, which it does not."
        )
    return result
