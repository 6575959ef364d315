"""The wire protocols by name. To add one, write its module and add a line to `PROTOCOLS`."""

from collections import namedtuple

from moteclaw.llm.protocols.anthropic_messages import MessagesReader, MessagesWriter
from moteclaw.llm.protocols.chat_completions import ChatCompletionsReader, ChatCompletionsWriter
from moteclaw.llm.protocols.ollama import OllamaReader, OllamaWriter
from moteclaw.llm.protocols.openai_responses import ResponsesReader, ResponsesWriter
from moteclaw.runtime import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NamedTuple, Protocol

    from moteclaw.codec.spool import Spool
    from moteclaw.llm.model import Model
    from moteclaw.llm.reply import Reply
    from moteclaw.llm.turn import Block
    from moteclaw.net.http_client import BodyParts

    class RequestWriter(Protocol):
        """Serializes the parts of a request that differ between protocols."""

        path: str  # follows the base URL
        tool_template: bytes  # one tool: name, description and schema
        prefix_template: bytes  # the system message, and all else up to the first prompt
        fixed_headers: str
        key_header_prefix: str  # precedes the API key

        def build_options(self, settings: "dict[str, Any]") -> "dict[str, Any]":
            """Return the request parameters. Those that are None are not sent."""

        def render_step(self, step: "list[Block]") -> BodyParts:
            """Serialize one model reply and its tool results."""

    class WireProtocol(NamedTuple):
        create_writer: Callable[[], RequestWriter]
        create_reader: Callable[[Callable[[], Spool], Model], Reply]

else:
    WireProtocol = namedtuple("WireProtocol", "create_writer create_reader")

# With `partial`, a board loads only the class that it calls.
PROTOCOLS = {
    "chat": WireProtocol(partial(ChatCompletionsWriter), partial(ChatCompletionsReader)),
    "messages": WireProtocol(partial(MessagesWriter), partial(MessagesReader)),
    "ollama": WireProtocol(partial(OllamaWriter), partial(OllamaReader)),
    "responses": WireProtocol(partial(ResponsesWriter), partial(ResponsesReader)),
}
