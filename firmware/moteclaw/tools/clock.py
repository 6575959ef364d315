"""The tool that returns the date and time."""

from moteclaw import timezone
from moteclaw.agent.tool import Tool, create_built_in_tool
from moteclaw.runtime import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.agent.agent import Agent


def tools(agent: "Agent") -> "list[Tool]":
    now = partial(timezone.get_iso_time, agent.settings, agent.client.network)
    return [
        create_built_in_tool("get_current_time", "The local date and time.", now, harmless=True)
    ]
