"""A scripted model server, which validates requests as strictly as the real providers."""

from moteclaw_host.sim.scripted.script import Error, Exchange, Raw, Reply, ToolCall
from moteclaw_host.sim.scripted.server import ScriptedModel

__all__ = ["Error", "Exchange", "Raw", "Reply", "ScriptedModel", "ToolCall"]
