"""Puts the node's outputs in their safe states after the process that drove them has stopped.

The outputs are written under the leader lock, so a new leader waits, and is never overwritten.
"""

import asyncio
import contextlib
import time

from moteclaw import Fault
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.factory import create_assistant

# A dying process, a probe of the lock or another recovery holds the lock only briefly. A process
# that holds it for longer has opened the outputs, which sets their safe states.
_LOCK_TIMEOUT_S, _RECOVERY_LOCK_TIMEOUT_S = 1, 3
_RETRY_DELAYS_S = (2, 5, 15, 60, 300)
_CRASH_NOTICE = "moteclaw was killed or hung while an output was active."
_RESTART_HINT = "The node's own rules do not run until moteclaw is started again."


def apply_safe_states(profile_names: list[str]) -> None:
    """Apply the safe states of each profile whose outputs no running process controls."""
    error_messages = []
    for name in profile_names:
        try:
            asyncio.run(_apply_unless_locked(load_profile_or_defaults(name), _LOCK_TIMEOUT_S))
        except Fault as fault:  # continue with the other profiles' outputs
            error_messages.append(str(fault))
    if error_messages:
        raise Fault(" ".join(error_messages))


async def recover_from_crash(profile: Profile) -> None:
    """Apply the safe states for the output watchdog, retry failures, and notify the owners."""
    for attempt_index, delay_s in enumerate((0, *_RETRY_DELAYS_S)):
        await asyncio.sleep(delay_s)
        try:
            if await _apply_unless_locked(profile, _RECOVERY_LOCK_TIMEOUT_S):
                await _notify_owners(profile, "Its outputs are now in their safe states.")
            return
        except Fault as fault:
            if attempt_index == 0:
                await _notify_owners(profile, f"Check these outputs. {fault}")


def load_profile_or_defaults(name: str) -> Profile:
    """Load a profile even if its settings are invalid, so that its outputs can be made safe."""
    try:
        return Profile(name)
    except Fault:
        return Profile(name, stored_settings={})


async def _apply_unless_locked(profile: Profile, lock_timeout_s: float) -> bool:
    """Apply the safe states and return True, or return False if the profile has a leader."""
    assistant = create_assistant(profile)
    if not await _acquire_leader_lock(assistant, lock_timeout_s):
        return False
    async with assistant:
        for extension in assistant.extensions:
            await extension.apply_safe_states()
    return True


async def _acquire_leader_lock(assistant: Assistant, timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not assistant.leader_lock.try_acquire():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True


async def _notify_owners(profile: Profile, outcome: str) -> None:
    text = f"{_CRASH_NOTICE} {outcome} {_RESTART_HINT}"
    profile.log.error("%s", text)
    with contextlib.suppress(Fault):  # a full disk must not end the retries
        async with create_assistant(profile) as assistant:
            assistant.open_channels(listen=False)
            await assistant.notify_owners(text)
