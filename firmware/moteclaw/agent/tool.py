"""Tools: functions that the model may call."""

from moteclaw.codec.text import escape_json
from moteclaw.schema import build_parameter, build_tool_schema

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.schema import Param

# Ends a result after which the model should answer. It is removed from the history, also from the
# results that a node gets from its boards, which carry no other mark.
CONFIRMATION_HINT = " [Done. Confirm it to the user in one sentence.]"


def param(
    name: str, kind: "Any", description: str = "", *, required: bool = True, **bounds: "Any"
) -> "Param":
    """Declare a parameter. `kind` is str, float, int, bool, or a tuple of the allowed values.

    A number may have a `minimum` and a `maximum`. A list of parameters declares a list of objects.
    """
    return build_parameter(name, kind, description, required, bounds)


class Tool:
    """A function that the model may call. `run` is sync or async, and takes keyword arguments.

    Its result or exception is returned to the model. With `confirm`, the model's calls require an
    owner's approval. Read-only users get only the `harmless` tools.
    """

    confirm = harmless = is_built_in = takes_request = False
    is_offered = True  # if not, a model can call it, but requests do not list it
    schema = b'{"type":"object","properties":{}}'

    def __init__(
        self,
        name: str,
        description: str,
        run: "Callable[..., Any]",
        *params: "Param",
        confirm: bool = False,
        harmless: bool = False,
    ) -> None:
        self.name, self.description, self.run = name, escape_json(description), run
        if schema := build_tool_schema(name, params):
            self.schema = schema
        if confirm:
            self.confirm = True
        if harmless:
            self.harmless = True


def create_built_in_tool(
    name: str,
    description: str,
    run: "Callable[..., Any]",
    *params: "Param",
    harmless: bool = False,
    takes_request: bool = False,
) -> Tool:
    """Return one of the core's own tools. With `takes_request`, `run` also gets the `request`.

    The linker evaluates every argument but `run` at build time, and stores the result on flash.
    """
    tool = Tool(name, description, run, *params, harmless=harmless)
    tool.is_built_in, tool.takes_request = True, takes_request
    return tool
