"""Rewrites list comprehensions as loops.

MicroPython compiles each to a function, which takes about 100 bytes of heap and a call.
"""

import ast
from collections.abc import Iterator

from moteclaw_host.bundle.linker.program import (
    Definition,
    Function,
    Reference,
    walk_statements,
    walk_tree,
)
from moteclaw_host.bundle.linker.references import SymbolMember, SymbolName

_LookupNode = ast.Name | ast.Constant | ast.Attribute | Reference | SymbolMember | SymbolName
_RESULT_NAME = "comprehension_result"
# The fields that are always evaluated, in that order. Of `a or b` and `a < b < c`, only the start.
_EVALUATED_FIELDS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.Assign: ("value",),
    ast.AugAssign: ("value",),
    ast.Return: ("value",),
    ast.Expr: ("value",),
    ast.Raise: ("exc",),
    ast.If: ("test",),
    ast.For: ("iter",),
    ast.Attribute: ("value",),
    ast.BinOp: ("left", "right"),
    ast.Call: ("func", "args"),
    ast.Compare: ("left",),
    ast.List: ("elts",),
    ast.NamedExpr: ("value",),
    ast.Tuple: ("elts",),
    ast.UnaryOp: ("operand",),
    SymbolMember: ("value",),
}


def unroll_comprehensions(statements: list[ast.stmt]) -> None:
    """Rewrite each that is its statement's first operation, so that no order of effects changes."""
    for function in [node for node in walk_statements(statements) if isinstance(node, Function)]:
        for block in list(_walk_blocks(function)):
            block[:] = [new for statement in block for new in _unroll_statement(statement)]


def _walk_blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody", "handlers"):
        block = getattr(node, field, [])
        yield block
        for inner in block:
            if not isinstance(inner, Definition):
                yield from _walk_blocks(inner)


def _unroll_statement(statement: ast.stmt) -> list[ast.stmt]:
    comprehension = _find_first_operation(statement)
    if not isinstance(comprehension, ast.ListComp) or len(comprehension.generators) > 1:
        return [statement]
    (loop,) = comprehension.generators
    inner_nodes = [node for part in (comprehension.elt, *loop.ifs) for node in walk_tree(part)]
    if any(isinstance(node, ast.comprehension | ast.Lambda) for node in inner_nodes):
        return [statement]
    targets = [node for node in walk_tree(loop.target) if isinstance(node, ast.Name)]
    new_names = {node.id: f"comprehension_item_{index}" for index, node in enumerate(targets)}
    for node in (*targets, *inner_nodes):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
    append = ast.Attribute(ast.Name(_RESULT_NAME), "append")
    body: ast.stmt = ast.Expr(ast.Call(append, [comprehension.elt]))
    if loop.ifs:
        body = ast.If(ast.BoolOp(ast.And(), loop.ifs) if loop.ifs[1:] else loop.ifs[0], [body])
    return [
        ast.Assign([ast.Name(_RESULT_NAME, ast.Store())], ast.List(), lineno=0),
        ast.For(loop.target, loop.iter, [body], lineno=0),
        _ResultSubstituter(comprehension).visit(statement),
    ]


def _find_first_operation(node: ast.AST) -> ast.AST | None:
    """Return the first node to be evaluated that is more than a lookup."""
    for field in _EVALUATED_FIELDS.get(type(node), ()):
        children = getattr(node, field) or []
        for child in children if isinstance(children, list) else [children]:
            if operation := _find_first_operation(child):
                return operation
    return None if isinstance(node, _LookupNode) else node


class _ResultSubstituter(ast.NodeTransformer):
    def __init__(self, comprehension: ast.ListComp) -> None:
        self._comprehension = comprehension

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        return ast.Name(_RESULT_NAME, ast.Load()) if node is self._comprehension else node
