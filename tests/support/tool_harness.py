"""Calls a node's tools directly, with the same checks as a model's call."""

import shutil

import pytest

from moteclaw import Fault
from moteclaw.agent.tool_calls import call_tool
from moteclaw_host.node.base.context import current_conversation
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools import custom, documents, files, memory, metrics, shell, web

TOOL_SETS = ("files", "shell", "web", "memory", "documents", "metrics", "custom")
requires_bubblewrap = pytest.mark.skipif(
    not shutil.which("bwrap"), reason="bubblewrap is not installed"
)


class ToolHarness:
    """Calls tools, and fakes the conversation: approvals get `answers` in order, then "no"."""

    read_only = is_unattended = False
    parent = None
    turns = ()

    def __init__(self, settings=None, answers=()):
        level = {} if answers else {"autonomy.level": "full"}
        limit = {"autonomy.max_actions_per_hour": 10_000}
        self.profile = Profile(overrides=level | limit | (settings or {}))
        self.workspace, self.answers, self.questions = self.profile.workspace, list(answers), []

    def list_tools(self):
        modules = files, shell, web, memory, documents, metrics, custom
        return [tool for module in modules for tool in module.create_tools(self.profile)]

    async def __call__(self, tool, /, **arguments):
        token = current_conversation.set(self)
        try:
            return await call_tool(self.list_tools(), tool, arguments)
        except Fault as fault:
            return f"Error: {fault}"
        finally:
            current_conversation.reset(token)

    def create_file(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def list_turns(self):
        return self.turns

    def save_checkpoint(self):
        pass

    async def request_approval(self, question):
        self.questions.append(question)
        answer = self.answers.pop(0) if self.answers else "no"
        if (answer := answer() if callable(answer) else answer) == "no":
            raise Fault("The owner said no.")
        return answer


def build_pdf(*pages):
    import io

    import pypdf
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def build_dictionary(**fields):
        values = {k: NameObject(v) if isinstance(v, str) else v for k, v in fields.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    writer, output = pypdf.PdfWriter(), io.BytesIO()
    font = build_dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = build_dictionary(Font=build_dictionary(F1=font))
        page.replace_contents(stream)
    writer.write(output)
    return output.getvalue()
