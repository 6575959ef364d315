"""Replaces named constants with their values, since each name costs a board 16 bytes or more."""

import ast
import copy
import functools

from moteclaw_host.bundle.linker.parser import is_literal
from moteclaw_host.bundle.linker.program import Program, Reference, Symbol, walk_tree


def fold_integers(program: Program) -> None:
    """Replace each use of an upper-case integer constant with its value."""
    for module in program.modules.values():
        module.body = list(map(_IntegerFolder().visit, module.body))


def get_literal(symbol: Symbol) -> ast.expr | None:
    """Return a copy of the value of an upper-case constant, if it is a literal."""
    match symbol.statements:
        case [ast.Assign([Reference()], value)] if symbol.name.isupper() and is_literal(value):
            return copy.deepcopy(value)
    return None


@functools.cache
def evaluate_integer(symbol: Symbol) -> int | None:
    """Return the value of an upper-case integer constant, or None for any other symbol."""
    match symbol.statements:
        case [ast.Assign([target], expression) as statement] if symbol.name.isupper():
            statement.value = expression = _IntegerFolder().visit(expression)
        case _:
            return None
    if any(isinstance(node, Reference) for node in walk_tree(expression)):
        return None
    try:
        value = eval(ast.unparse(expression), {"__builtins__": {"range": range}})
    except NameError:  # it calls another built-in function
        return None
    if isinstance(target, ast.Tuple):
        value = value[[getattr(item, "symbol", None) for item in target.elts].index(symbol)]
    return value if type(value) is int else None


class _IntegerFolder(ast.NodeTransformer):
    def visit_Reference(self, node: Reference) -> ast.AST:
        value = None if node.is_store else evaluate_integer(node.symbol)
        if value is None:
            return node
        return ast.Constant(value) if value >= 0 else ast.UnaryOp(ast.USub(), ast.Constant(-value))
