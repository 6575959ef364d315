"""Estimates the size in words of a function's frame, as MicroPython's compiler lays it out."""

import ast
from typing import NamedTuple

from moteclaw_host.bundle.linker.program import Function, walk_tree

MAX_STACK_FRAME_WORDS = 11  # a larger frame is allocated on the heap for each call
_HANDLER_WORDS = 3  # for each level of `try` or `with`
_ITERATOR_WORDS = 4


class FrameSize(NamedTuple):
    """The frame has one area for each field."""

    variable_words: int
    operand_words: int
    handler_words: int


def list_variables(function: Function) -> list[str]:
    """Return the parameters and then the other local variables. It must have no nested scope."""
    names = [it.arg for it in (*function.args.args, *function.args.kwonlyargs)]
    for node in walk_tree(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(_, str(name)):
                names.append(name)
    return list(dict.fromkeys(names))


def estimate_frame_size(function: Function) -> FrameSize:
    return FrameSize(
        len(list_variables(function)),
        max(map(_estimate_operand_words, function.body)),
        _HANDLER_WORDS * _get_handler_depth(function),
    )


def _estimate_operand_words(node: ast.AST) -> int:
    """Return the most operands that are on the stack at once while `node` is evaluated."""
    children = [it for it in ast.iter_child_nodes(node) if it._fields or isinstance(it, ast.expr)]
    depths = list(map(_estimate_operand_words, children))
    match node:
        case ast.Call(callee, arguments):  # a method takes two words, and so does a keyword
            start = 1 + bool(getattr(callee, "value", None))
            offsets = [0, *range(start, start + len(arguments))]
            offsets += range(start + len(arguments) + 1, start + 2 * len(children), 2)
        case ast.BinOp() | ast.Subscript() | ast.Slice() | ast.Tuple() | ast.List():
            offsets = list(range(len(children)))
        case ast.Compare(_, operators):
            offsets = [0] + [min(len(operators), 2)] * len(operators)
        case ast.Dict():
            offsets = [2] * len(children)
        case ast.For():
            offsets = [_ITERATOR_WORDS, 0] + [_ITERATOR_WORDS] * (len(children) - 2)
        case ast.Assign([ast.Attribute() | ast.Subscript()]) | ast.AugAssign():
            offsets = [1] * len(children)
        case ast.ExceptHandler() | ast.With() | ast.NamedExpr() | ast.Await():
            offsets = [1 + isinstance(node, ast.With)] * len(children)
        case _:
            offsets = [0] * len(children)
    return max([1, *map(sum, zip(offsets, depths, strict=False))])


def _get_handler_depth(node: ast.AST) -> int:
    depth = max(map(_get_handler_depth, ast.iter_child_nodes(node)), default=0)
    match node:
        case ast.Try(_, handlers, _, final_statements):
            return depth + bool(handlers) + bool(final_statements)
        case ast.With() | ast.ExceptHandler(_, str()):
            return depth + 1
    return depth
