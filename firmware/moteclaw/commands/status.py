"""The status report, which /status and the `status` operation return."""

import sys

import moteclaw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.agent.agent import Agent
    from moteclaw.commands.context import CommandContext


def get_status(context: "CommandContext") -> "dict[str, object]":
    """Return the fields that /status shows."""
    agent, runtime = context.agent, sys.implementation
    status = {
        "moteclaw": moteclaw.__version__,
        "runtime": runtime.name + " " + ".".join([str(part) for part in runtime.version[:3]]),
        "model": describe_model(agent),
        "busy": agent.busy,
        "model_calls": agent.model.calls,
        "tokens_in": agent.model.tokens_in,
        "tokens_out": agent.model.tokens_out,
        "history_bytes": agent.history.size,
    }
    for provider in context.status_providers:
        status.update(provider())
    return status


def format_status(context: "CommandContext", prefix: str = "") -> "list[str]":
    """Return a line for each status field whose name starts with `prefix`, sorted by name."""
    fields = get_status(context)
    return [f"{key}: {fields[key]}" for key in sorted(fields) if key.startswith(prefix)]


def describe_model(agent: "Agent") -> str:
    model, provider = agent.settings["model"], agent.settings["provider"]
    return f"{model} ({provider or 'provider unknown'})" if model else "none set"
