"""Checks what mypy cannot: that the core links, and that the attributes it uses exist.

The arguments are directories with the type stubs of MicroPython's ports.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from moteclaw import Fault
from moteclaw_host.bundle import image
from moteclaw_host.common import paths

# In MicroPython's API, or defined by users' modules, but in none of the stubs.
UNDECLARED_ATTRIBUTES = {
    "AF_UNIX",
    "KINDS",
    "_io_queue",
    "core",
    "getvalue",
    "inet_ntop",
    "mcu_temperature",
    "queue_read",
    "queue_write",
    "setup",
}


def list_stub_names(directories: list[Path]) -> set[str]:
    """Return every name that the stubs define."""
    pattern = re.compile(r"^\s*(?:(?:async )?def |class |self\.)?(\w+)\s*[(:=\[]", re.MULTILINE)
    stub_paths = [path for directory in directories for path in directory.rglob("*.pyi")]
    return {name for path in stub_paths for name in pattern.findall(path.read_text("utf-8"))}


def find_undefined_attributes(external_names: set[str]) -> Iterator[str]:
    """Yield an error for each use of an attribute that nothing defines, even through `Any`."""
    trees = {
        name: ast.parse(path.read_text("utf-8")) for name, path in image.find_sources().items()
    }
    defined_names = set(external_names)
    for path in paths.FIRMWARE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case (
                    ast.Attribute(_, name, ast.Store())
                    | ast.alias(str(name), None)
                    | ast.alias(_, str(name))
                ):
                    defined_names.add(name)
                case ast.Module(body) | ast.ClassDef(_, _, _, body):
                    defined_names.update(_list_member_names(body))
                case ast.Call(ast.Name("namedtuple"), [_, ast.Tuple(fields)]):
                    defined_names.update(map(ast.literal_eval, fields))
    for file_name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and node.attr not in defined_names:
                yield f"firmware/{file_name}:{node.lineno}: undefined attribute {node.attr}"


def _list_member_names(body: list[ast.stmt]) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement.name
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield node.id


def main() -> None:
    external_names = list_stub_names([Path(argument) for argument in sys.argv[1:]])
    errors = list(find_undefined_attributes(external_names | UNDECLARED_ATTRIBUTES))
    try:
        program = image.link_core(is_linux=True)
    except Fault as fault:
        sys.exit(str(fault))
    mangled_names = {name for it in program.attribute_names.values() for name in it.values()}
    errors += [
        f"MicroPython's API also has the attribute {name}, so the linker must not rename it. "
        "Add it to preserved_attributes in firmware/layout.toml, or rename the core's."
        for name in sorted(mangled_names & external_names)
        if not name.startswith("_")
    ]
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main()
