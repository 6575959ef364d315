"""Moves text and tool declarations to a file on flash, which is read when they are needed."""

import ast
import importlib
import re

from moteclaw import Fault
from moteclaw_host.bundle.linker.interning import MAX_INTERNED_LENGTH
from moteclaw_host.bundle.linker.program import (
    Module,
    Program,
    Reference,
    Segment,
    walk_statements,
    walk_tree,
)

_TEXT_PATTERN = re.compile(r"[A-Za-z}] | [A-Za-z({]|.{}|{}.")  # a phrase, or a format template
_TOOL_FACTORY = "create_built_in_tool"
_TOOL_ALIGNMENT = 32


def store_tool_declarations(module: Module, string_table: bytearray) -> None:
    """Evaluate each call of `create_built_in_tool`, and give it a `StoredTool`'s arguments.

    This runs before names are resolved. Only the tool's function may depend on the board.
    """
    calls = [
        node
        for statement in module.body
        for node in walk_tree(statement)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == _TOOL_FACTORY
    ]
    for call in calls:
        name, description, function, *parameters = call.args
        arguments = [name, description, ast.Constant(None), *parameters]
        expression = ast.unparse(ast.Call(call.func, arguments, call.keywords))
        tool = eval(expression, vars(importlib.import_module(module.name)))
        string_table += bytes(-len(string_table) % _TOOL_ALIGNMENT)
        block = len(string_table) // _TOOL_ALIGNMENT
        if block >= 512 or len(tool.description) >= 512 or len(tool.schema) >= 2048:
            raise Fault(
                f"The tool {tool.name} does not fit a StoredTool: the limits are 511 bytes of "
                "description, 2047 of schema, and 16 KB for all tools."
            )
        # 30 bits, which a 32-bit board stores without an allocation.
        descriptor = tool.takes_request << 29 | block << 20
        descriptor |= len(tool.description) << 11 | len(tool.schema)
        string_table += tool.schema + tool.description
        call.args = [name, function, ast.Constant(descriptor), ast.Constant(tool.harmless)]
        call.keywords = []


def substitute_stored_tools(program: Program, module: Module) -> None:
    """Make the calls that `store_tool_declarations` has rewritten create a `StoredTool`."""
    for node in walk_statements(module.body):
        if isinstance(node, Reference) and node.symbol.name == _TOOL_FACTORY:
            node.symbol = program.get_loader_symbol("StoredTool")


def move_strings(
    program: Program, segment: Segment, string_table: bytearray, interned_strings: set[str]
) -> None:
    """Move the phrases in the segment's functions to `string_table`.

    With `segment.has_flash_strings`, so does each short string that is not in `interned_strings`.
    """
    read_string = Reference(program.get_loader_symbol("read_string"))
    known_strings = interned_strings if segment.has_flash_strings else None
    segment.body = list(
        map(_StringMover(read_string, string_table, known_strings).visit, segment.body)
    )


class _StringMover(ast.NodeTransformer):
    def __init__(
        self, read_string: Reference, string_table: bytearray, interned_strings: set[str] | None
    ) -> None:
        self._read_string, self._string_table = read_string, string_table
        self._interned_strings = interned_strings
        self._function_depth = 0

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        self._function_depth += 1
        node.body = list(map(self.visit, node.body))
        self._function_depth -= 1
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """Return the call of `format` that MicroPython would compile an f-string to."""
        template, arguments = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                conversion = "!" + chr(part.conversion) if part.conversion > 0 else ""
                specification = (
                    ":" + ast.unparse(part.format_spec)[2:-1] if part.format_spec else ""
                )
                template += "{" + conversion + specification + "}"
                arguments.append(self.visit(part.value))
            else:
                template += ast.literal_eval(part).replace("{", "{{").replace("}", "}}")
        return ast.Call(ast.Attribute(self.visit(ast.Constant(template)), "format"), arguments, [])

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        value = node.value
        if not self._function_depth:
            return node
        if isinstance(value, bytes) and 0 < len(value) <= MAX_INTERNED_LENGTH and value.isascii():
            # A bytes object takes 72 bytes, and a short string is shared.
            text = ast.Constant(value.decode())
            receiver = text if self._interned_strings is None else self.visit(text)
            return ast.Call(ast.Attribute(receiver, "encode"), [], [])
        if not isinstance(value, str) or "\r\n" in value:  # every request needs the HTTP headers
            return node
        data = value.encode()
        is_new_name = (
            self._interned_strings is not None
            and value not in self._interned_strings
            and len(data) <= MAX_INTERNED_LENGTH
        )
        if not (is_new_name or _TEXT_PATTERN.search(value)):
            return node
        if data not in self._string_table:
            self._string_table += data
        location = [ast.Constant(self._string_table.index(data)), ast.Constant(len(data))]
        return ast.Call(self._read_string, [*location], [])
