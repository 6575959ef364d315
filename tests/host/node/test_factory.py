"""Adding an extension to the factory."""

from moteclaw import Tool
from moteclaw_host.node import factory
from moteclaw_host.node.agent.extension import Extension


class LampExtension(Extension):
    events = []  # noqa: RUF012

    def get_tools(self):
        return [Tool("lamp", "Light it", lambda: "lit")]

    def get_prompt(self):
        return "There is a lamp."

    async def run(self):
        self.events.append("run")

    async def close(self):
        self.events.append("close")


async def test_registered_extension_adds_tools_prompt_and_lifecycle(
    create_node, model, monkeypatch
):
    create_defaults = factory.create_extensions
    monkeypatch.setattr(
        factory, "create_extensions", lambda node: [*create_defaults(node), LampExtension(node)]
    )
    async with create_node() as assistant:
        await assistant.run_as_leader()
        assert await assistant.call_tool("lamp") == "lit"
    assert "There is a lamp." in model.exchanges[0].system and LampExtension.events == [
        "run",
        "close",
    ]
