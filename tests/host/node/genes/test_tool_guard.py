"""The guard on an incident's tools."""

import pytest

from moteclaw import Fault, Tool
from moteclaw.runtime import maybe_await
from moteclaw_host.genes import seeds
from moteclaw_host.node.genes.tool_guard import ToolGuard
from moteclaw_host.node.hardware import Reading


async def test_proven_steps_need_no_approval():
    fan, asked = Reading("node", "fan", 0, "", "", 1, 0), []
    gene = seeds.create_seed_genes()[1].replace_fields(strategy=["Set fan on for 60s"])
    guard = ToolGuard(
        (), outputs={"fan": fan}, approve=lambda step: maybe_await(asked.append(step))
    )
    guard.proven_genes = [gene]
    (tool,) = guard.wrap_tools([Tool("set_device", "", lambda **_: None)])
    for seconds in (60, 600, 0):
        await tool.run(name="Fan", value="1", for_s=seconds)
    assert asked == ["Set fan on for 600s", "Set fan on"]


async def test_forbids_does_not_block_safe_value():
    guard = ToolGuard(["fan"], outputs={"fan": Reading("node", "fan", 0, "", "", 1, 0)})
    (tool,) = guard.wrap_tools([Tool("set_device", "", lambda **_: "Done")])
    assert await tool.run(name="fan", value="off") == "Done"
    for value in ("on", "auto"):
        with pytest.raises(Fault, match="forbids"):
            await tool.run(name="fan", value=value)
