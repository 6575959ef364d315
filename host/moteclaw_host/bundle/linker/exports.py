"""The names that programs on a board can import, and the modules that provide them."""

import ast
from collections import defaultdict

from moteclaw_host.bundle.linker.layout import Layout
from moteclaw_host.bundle.linker.program import PACKAGE, Module, Program, Symbol

Exports = dict[Module, dict[str, Symbol | Module]]


def collect_exports(program: Program, layout: Layout, test_names: frozenset[str]) -> Exports:
    """Return the layout's public names, and those of any module that are in `test_names`."""
    exports: Exports = defaultdict(dict)
    for address in layout.public:
        module_name, _, name = address.partition(":")
        exports[program.get_module(module_name)][name] = program.get_symbol(address)
    for module in program.modules.values():
        is_package = module.path.endswith("__init__.py")
        for name in sorted(test_names & module.bindings.keys()):
            binding = module.bindings[name]
            is_own = binding in module.list_symbols() or getattr(binding, "is_external", False)
            if module.name.startswith(PACKAGE) and (is_package or is_own):
                exports[module][name] = binding
    return exports


def is_resident(program: Program, module: Module) -> bool:
    return {symbol.segment for symbol in module.list_symbols()} == {program.resident}


def generate_export_module(program: Program, bindings: dict[str, Symbol | Module]) -> str:
    """Return the source of a module that has `bindings`, and keeps their segments loaded."""
    lines = [f"import {PACKAGE}"]
    pin_segment = f"{PACKAGE}.{program.get_loader_symbol('pin_segment').linked_name}"
    for name, binding in bindings.items():
        if isinstance(binding, Module) and is_resident(program, binding):
            lines.append(f"{name} = {PACKAGE}")  # so that a test can assign its variables
        elif isinstance(binding, Module):
            lines.append(f"{name} = __import__({binding.name!r}, None, None, ('*',))")
        elif binding.is_external:
            source = f"from {binding.module} " * bool(binding.module)
            lines.append(f"{source}import {binding.name} as {name}")
        elif binding.segment is program.resident:
            lines.append(f"{name} = {PACKAGE}.{binding.linked_name}")
        elif binding.segment:
            lines.append(f"{name} = {pin_segment}({binding.segment.key}).{binding.linked_name}")
    return ast.unparse(ast.parse("\n".join(lines)))
