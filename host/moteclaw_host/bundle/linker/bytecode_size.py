"""Rewrites that each save a few bytes of heap in every class or function."""

import ast
from collections import Counter

from moteclaw_host.bundle.linker.program import Function, walk_tree

_ONE_BYTE_NAME_COUNT = 126


def delete_class_metadata(tree: ast.Module) -> None:
    """Each entry of a class takes 16 bytes. A class still has its `__name__`."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            node.body[:0] = ast.parse("del __module__, __qualname__").body


def order_names_by_frequency(tree: ast.Module) -> None:
    """Bytecode refers to a module's first 128 names with one byte, and to the others with two."""
    use_counts = Counter[str]()
    for function in (node for node in walk_tree(tree) if isinstance(node, Function)):
        nodes = walk_tree(function)
        names = [node for node in nodes if isinstance(node, ast.Name)]
        parameters = [node.arg for node in nodes if isinstance(node, ast.arg)]
        local_names = {*parameters, *(it.id for it in names if isinstance(it.ctx, ast.Store))}
        use_counts.update([function.name, *parameters])
        use_counts.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
        use_counts.update(node.id for node in names if node.id not in local_names)
    if len(use_counts) > _ONE_BYTE_NAME_COUNT:
        common_names = ".".join(name for name, _ in use_counts.most_common(_ONE_BYTE_NAME_COUNT))
        tree.body[:0] = ast.parse(f"if not __name__: {common_names}").body  # compiled, never run
