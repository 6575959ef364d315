"""Helpers for an in-process node that holds the leader lock."""

import asyncio
import contextlib

from moteclaw_host.node.hardware import Hands
from support.polling import async_wait_until


@contextlib.asynccontextmanager
async def run_as_leader(assistant):
    async with assistant:
        assistant.console_channel.can_answer = True
        assistant.start_task(assistant.run_as_leader())
        await async_wait_until(lambda: assistant.leader_lock.is_held)
        await assistant.part(Hands).readings()
        yield assistant


async def answer_approval(assistant, call, answer):
    """Reply `answer` to the approval request from `call`. Return the question and the result."""
    before, running = len(assistant.get_messages("question")), asyncio.ensure_future(call)
    await async_wait_until(
        lambda: len(assistant.get_messages("question")) > before or running.done()
    )
    assert not running.done(), running.result()
    await assistant.say(answer)
    return assistant.get_messages("question")[-1], await running


def wait_for_notice(assistant, fragment):
    return async_wait_until(
        lambda: any(fragment in text for text in assistant.get_messages("notice"))
    )
