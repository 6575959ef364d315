"""Guards, setpoints, formulas and filters on a node's own devices."""

import pytest

from moteclaw import Fault
from moteclaw_host.node.hardware import Hands
from support.leader import run_as_leader
from support.polling import async_wait_until
from support.sysfs import write_hardware_file


@pytest.fixture
def files(home_directory, tmp_path):
    paths = {name: tmp_path / name for name in ("up", "down", "water")}
    for name, path in paths.items():
        path.write_text("21" if name == "water" else "0")
    group = {"kind": "switch", "interlock": "door", "dead_time_s": 0.05}
    water = {"kind": "file", "path": str(paths["water"]), "offset": -1}
    devices = [
        {"name": "up", "path": str(paths["up"]), "inhibit": "water > 50", **group},
        {"name": "down", "path": str(paths["down"]), **group},
        {"name": "water", **water},
        {"name": "target", "kind": "number", "value": 18, "valid": [15, 25]},
        {"name": "error", "kind": "formula", "expression": "target - water"},
    ]
    rules = [{"name": "lift", "when": "error > 1", "then": ["up on"]}]
    write_hardware_file(home_directory, {"version": 1, "devices": devices, "rules": rules})
    return paths


def get_levels(files):
    return files["up"].read_text().strip(), files["down"].read_text().strip()


async def test_setpoint_drives_an_interlocked_output_and_persists(create_node, files):
    async with run_as_leader(create_node()) as assistant:
        assert "now 22" in await assistant.say("/set target 22")
        await async_wait_until(lambda: get_levels(files) == ("1", "0"))
        await assistant.say("/set down on")
        await async_wait_until(lambda: get_levels(files) == ("0", "1"))
    async with create_node() as assistant:
        values = {it.name: it.value for it in await assistant.part(Hands).readings()}
    assert (values["water"], values["target"], values["error"]) == (20, 22, 2)


async def test_setpoint_can_be_set_without_a_gateway(create_node, files):
    async with create_node() as assistant:
        await assistant.say("/set target 24")
    async with create_node() as assistant:
        assert await assistant.say("/read target") == "target: 24"


@pytest.mark.parametrize("statement", ["offset water -30", "formula error = 9", "setpoint other 5"])
async def test_model_cannot_change_a_declared_device(create_node, files, statement):
    async with run_as_leader(create_node()) as assistant:
        description = await assistant.say("/devices")
        with pytest.raises(Fault, match=r"hardware\.json"):
            await assistant.part(Hands).call_tool("control", False, "", when="now", do=statement)
        assert await assistant.say("/devices") == description
