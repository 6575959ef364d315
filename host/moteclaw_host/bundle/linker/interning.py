"""Controls which strings a board interns.

An interned string takes its length and 11 bytes until the next reset. A string object takes 64
bytes, and is freed with its segment. mpy-cross interns the strings of up to 10 bytes, so it is
given placeholders of the other kind, which are then replaced in its output.
"""

import ast
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from moteclaw_host.bundle import mpy_format
from moteclaw_host.bundle.linker.program import walk_tree

MAX_INTERNED_LENGTH = 10  # by mpy-cross
_MAX_ENTRY_BYTES = 63  # whose length takes one byte in the table
_MIN_SHARING_SEGMENTS = 5  # a string that this many segments use is worth a name


def select_interned_strings(hot_trees: list[ast.AST], trees: list[ast.AST]) -> frozenset[str]:
    """Return the identifiers, the strings of `hot_trees`, and those that many of `trees` have."""
    counts = Counter(text for tree in trees for text in set(_list_strings(tree)))
    strings = {text for text, count in counts.items() if count >= _MIN_SHARING_SEGMENTS}
    for node in (node for tree in trees for node in walk_tree(tree)):
        match node:
            case ast.Attribute(_, name) | ast.keyword(str(name)) | ast.arg(name):
                strings.add(name)
    return frozenset(strings.union(*map(_list_strings, hot_trees)))


def _list_strings(tree: ast.AST) -> Iterator[str]:
    return (node.value for node, _ in _walk_strings(tree))  # type: ignore[misc]


def _walk_strings(tree: ast.AST) -> Iterator[tuple[ast.Constant, ast.AST]]:
    """Yield each string constant and its parent."""
    for parent in walk_tree(tree):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node, parent


def compile_with_interning(source: str, compile_source: Callable[[str], bytes]) -> bytes:
    """Return what `compile_source` makes of `source`, with strings of up to 63 bytes interned."""
    tree, placeholders = ast.parse(source), dict[str, str]()
    for node, parent in _walk_strings(tree):
        # A constant tuple is stored whole, so only its already interned strings are shared.
        text, is_in_tuple = str(node.value), isinstance(parent, ast.Tuple)
        min_bytes = 1 if is_in_tuple else MAX_INTERNED_LENGTH + 1
        if min_bytes <= len(text.encode()) <= _MAX_ENTRY_BYTES:
            placeholder = placeholders.setdefault(text, f"\x01\x02{len(placeholders)}")
            node.value = text if is_in_tuple else placeholder
    code = compile_source(f"{ast.unparse(tree)}\nif not __name__: {[*placeholders.values()]}")
    for text, placeholder in placeholders.items():
        code = code.replace(mpy_format.encode_name(placeholder), mpy_format.encode_name(text), 1)
    return code


def compile_with_string_objects(
    source: str, interned_strings: frozenset[str], compile_source: Callable[[str], bytes]
) -> bytes:
    """Return what `compile_source` makes of `source`, with only `interned_strings` interned."""
    tree, placeholders = ast.parse(source), dict[str, str]()
    for node, parent in _walk_strings(tree):
        text = str(node.value)
        is_short = len(text.encode()) <= MAX_INTERNED_LENGTH
        if is_short and text not in interned_strings and not isinstance(parent, ast.JoinedStr):
            node.value = placeholders.setdefault(text, f"\x01\x02{len(placeholders):010}")
    code = compile_source(ast.unparse(tree) if placeholders else source)
    for text, placeholder in placeholders.items():
        code = code.replace(mpy_format.encode_string(placeholder), mpy_format.encode_string(text))
    return code


def build_name_module(modules: Iterable[bytes], empty_module: bytes) -> bytes:
    """Return a module that has no effect but to intern every name of the compiled `modules`."""
    stream = io.BytesIO(empty_module)
    own_names = mpy_format.read_names(stream)
    names = dict.fromkeys(it for code in modules for it in mpy_format.read_names(io.BytesIO(code)))
    entries = own_names + [it for it in names if not it[0] & 1]  # an odd size marks a built-in name
    header = empty_module[: mpy_format.HEADER_BYTES] + mpy_format.encode_uint(len(entries))
    return header + mpy_format.encode_uint(0) + b"".join(entries) + stream.read()
