"""The base class of a node's features. To add one, subclass it and list it in `node/factory.py`."""

from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.agent.hooks import ExtensionHooks


class Extension(ExtensionHooks):
    """Created for each profile in each process, so construction must be fast and do no I/O."""

    def __init__(self, assistant: Assistant) -> None:
        self.assistant, self.profile = assistant, assistant.profile
