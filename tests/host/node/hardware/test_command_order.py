"""An earlier output command never undoes a later one."""

import asyncio
import functools

import pytest

from moteclaw_host.node.hardware import command_order


@pytest.mark.parametrize(
    ("delay_s", "expected"),
    [
        (0.01, ["fan on", "pump on", "pump off", "pump auto"]),
        (0.4, ["fan on", "pump off", "pump on", "pump off", "pump auto"]),
    ],
)
async def test_commands_for_one_output_finish_in_order(monkeypatch, delay_s, expected):
    monkeypatch.setattr(command_order, "_SAFE_COMMAND_WAIT_S", 0.2)
    queue, executed = command_order.OutputCommandQueue(), []

    async def execute(text):
        await asyncio.sleep(delay_s * (text == "pump on"))
        executed.append(text)

    await asyncio.gather(
        *(
            queue.run_command(functools.partial(execute, text), "off" in text, text.split()[0])
            for text in ("pump on", "pump off", "pump auto", "fan on")
        )
    )
    assert executed == expected
