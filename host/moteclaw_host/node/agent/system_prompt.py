"""Builds the system message.

For providers' prefix caches, the most stable sections come first, and nothing changes within a
day unless a file does.
"""

import functools
from collections.abc import Iterable
from datetime import timedelta

from moteclaw import Fault
from moteclaw_host.node.agent.conversation import Conversation
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools import memory
from moteclaw_host.node.workspace import context_files, skills
from moteclaw_host.node.workspace.path_policy import PathPolicy

_CONTEXT_FILES = ("AGENTS.md", "SOUL.md", "USER.md", "IDENTITY.md", "persona.md", "tools.md")
_SEND_FILE_HINT = "In a chat app, [[send_file:path]] (or path as name) sends a workspace file."
_DAILY_NOTE_COUNT = 3
_MAX_TOOL_ERRORS = 5


def build_system_prompt(
    conversation: Conversation,
    *,
    extension_prompts: Iterable[str],
    custom_tool_errors: list[str],
    has_chat_channels: bool,
) -> str:
    profile, settings = conversation.profile, conversation.settings
    today, summary = profile.get_local_time(), conversation.transcript.summary
    days = [today - timedelta(days) for days in reversed(range(_DAILY_NOTE_COUNT))]
    format_document = functools.partial(_format_document, profile, PathPolicy(profile))
    sections = [
        f"{settings['system']} Your name is {settings['persona.name']}. "
        f"{settings['persona.tone']}".strip(),
        f"Your workspace is {profile.workspace}. Daily notes go in memory/YYYYMM/YYYYMMDD.md.",
        _SEND_FILE_HINT * has_chat_channels,
        *map(format_document, _CONTEXT_FILES),
        skills.format_index(profile),
        *custom_tool_errors[:_MAX_TOOL_ERRORS],
        *extension_prompts,
        format_document("memory/MEMORY.md"),
        memory.format_pinned_notes(profile),
        *(format_document(f"memory/{day:%Y%m/%Y%m%d}.md") for day in days),
        f"Today is {today:%A %Y-%m-%d}, UTC{today:%z}. This chat is {conversation.chat}."
        + " You can look, but change nothing." * profile.is_read_only,
        conversation.extra_instructions,
        summary and f"## Earlier in this conversation\n{summary}",
    ]
    return "\n\n".join(filter(None, sections))


def _format_document(profile: Profile, path_policy: PathPolicy, name: str) -> str:
    try:
        text = context_files.read_prompt_text(profile, name, path_policy)
    except Fault as fault:  # one unreadable file must not fail the turn
        profile.log.warning("%s", fault)
        text = f"[Left out: {fault}]"
    return text and f"## {name}\n{text}"
