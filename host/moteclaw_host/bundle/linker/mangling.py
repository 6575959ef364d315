"""Gives identifiers short names that segments share.

MicroPython keeps each name that it has loaded until the next reset, in a table that grows by one
block of 7 KB at 620 names. After this step, the length of a name in the source costs nothing,
functions, classes and parameters add no names of their own, and classes reuse attribute names.
"""

import ast
import builtins
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator

from moteclaw_host.bundle.linker.program import (
    Definition,
    FieldName,
    Function,
    ModuleReference,
    Program,
    Reference,
    Segment,
    Symbol,
    walk_statements,
    walk_tree,
)
from moteclaw_host.bundle.linker.references import SymbolMember, SymbolName
from moteclaw_host.bundle.linker.shared_defaults import list_persistent_defaults


def list_dynamic_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the words in strings and the keywords of calls, which may be looked up as spelled."""
    names = set[str]()
    for node in nodes:
        match node:
            case ast.Constant(str(text)):
                names.update(re.findall(r"\w+", text))
            case ast.keyword(str(name)):
                names.add(name)
    return names


def list_keyword_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the keywords of calls, and the strings that `**` may pass as keywords."""
    names = set[str]()
    for node in nodes:
        match node:
            case ast.Constant(str(name)) | ast.keyword(str(name)):
                names.add(name)
    return names


def list_public_parameters(symbols: Iterable[Symbol]) -> set[str]:
    """Return the parameters of the public functions and methods among `symbols`."""
    names = set[str]()
    for node in walk_statements([node for symbol in symbols for node in symbol.statements]):
        if isinstance(node, Function) and (node.name[0] != "_" or node.name == "__init__"):
            names.update(inner.arg for inner in walk_tree(node.args) if isinstance(inner, ast.arg))
    return names


def mangle_attributes(program: Program, preserved_names: set[str]) -> dict[str, dict[str, str]]:
    """Rename the attributes that the core defines. Return their names by path and mangled name.

    A single public word, such as `read`, may also belong to MicroPython's API, so it stays.
    Two attributes share a mangled name unless one class declares both, or one file uses both.
    The type checker ensures that no object is assigned an attribute that its class lacks.
    """
    nodes_by_path = {it.path: walk_statements(it.body) for it in program.modules.values()}
    nodes = list(itertools.chain.from_iterable(nodes_by_path.values()))
    modules = {node.module for node in nodes if isinstance(node, ModuleReference)}
    members = [it for module in modules for it in module.list_symbols() if it.name[0] != "_"]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    namespaces = [_list_class_attributes(program, node) for node in classes]
    tuples = (node for node in nodes if isinstance(node, ast.List))
    namespaces += [{it.attr for it in node.elts if isinstance(it, FieldName)} for node in tuples]
    member_names = {symbol.name for symbol in members}
    mangleable_names = {
        name
        for name in member_names.union(*namespaces) - preserved_names
        if "_" in name and not name.endswith("__")
    }
    names_by_path = {
        path: {name for _, _, name in _list_attribute_sites(file_nodes)} & mangleable_names
        for path, file_nodes in nodes_by_path.items()
    }
    groups = [*namespaces, *names_by_path.values()]
    defaults = dict(list_persistent_defaults(program))
    new_names = _assign_attribute_names(mangleable_names, groups, member_names, defaults)
    for node, field, name in list(_list_attribute_sites(nodes)):
        setattr(node, field, new_names.get(name, name))
    for symbol in members:
        symbol.linked_name = new_names.get(symbol.name, symbol.name)
    return {
        path: {new_names[name]: name for name in sorted(names)}
        for path, names in names_by_path.items()
    }


def _assign_attribute_names(
    names: set[str], groups: list[set[str]], unshared_names: set[str], defaults: dict[str, str]
) -> dict[str, str]:
    """Return a mangled name for each of `names`, distinct within each of `groups`.

    The attributes that share a mangled name have no two different `defaults`.
    """
    conflicts = defaultdict[str, set[str]](set)
    for group in groups:
        for name in group:
            conflicts[name] |= group
    free_names = _generate_names()
    new_names = {name: next(free_names) for name in sorted(names & unshared_names)}
    shareable_names, shared_defaults = list(free_names), dict[str, str]()
    for name in sorted(names - unshared_names, key=lambda name: (-len(conflicts[name]), name)):
        used_names = {new_names.get(other) for other in conflicts[name]}
        candidates = (it for it in shareable_names if it not in used_names)
        if default := defaults.get(name):
            matches = [it for it, value in shared_defaults.items() if value == default]
            others = (it for it in candidates if it not in shared_defaults)
            new_names[name] = next((it for it in matches if it not in used_names), "") or next(
                others
            )
            shared_defaults[new_names[name]] = default
        else:
            new_names[name] = next(candidates)
    return new_names


def assign_symbol_names(segment: Segment, symbols: Iterable[Symbol]) -> None:
    """Set the `linked_name` of the segment's `symbols`, and of those that its body mentions."""
    own_symbols = dict.fromkeys(symbols)
    for node in walk_statements(segment.body):
        mentioned = [node.symbol] if isinstance(node, Reference) else vars(node).get("symbols", [])
        own_symbols |= {symbol: None for symbol in mentioned if symbol.segment is segment}
    used_names = {symbol.linked_name for symbol in own_symbols}
    shadowing_names = _list_shadowing_names(segment)
    candidates = list(_generate_candidates(segment))
    for symbol in own_symbols:
        taken_names = used_names | shadowing_names[symbol]
        symbol.linked_name = symbol.linked_name or next(
            name for name in candidates if name not in taken_names
        )
        used_names.add(symbol.linked_name)
        for statement in symbol.statements:
            if isinstance(statement, Definition):
                statement.name = symbol.linked_name


def apply_symbol_names(segment: Segment) -> None:
    """Replace the linker's own nodes with ordinary ones."""
    segment.body = list(map(_NameWriter().visit, segment.body))


def mangle_parameters(segment: Segment, keyword_names: set[str]) -> None:
    """Rename parameters and nested functions, whose names the bytecode stores."""
    candidates = list(itertools.islice(_generate_candidates(segment), 200))
    reserved_names = keyword_names | set(dir(builtins)) | {"self"}
    for statement in segment.body:
        for scope in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            nodes = walk_tree(scope)
            old_names = [node.arg for node in nodes if isinstance(node, ast.arg)]
            old_names += [node.name for node in nodes[1:] if isinstance(node, Function)]
            used_names = {node.id for node in nodes if isinstance(node, ast.Name)}
            new_names = dict(
                zip(
                    (name for name in dict.fromkeys(old_names) if name not in reserved_names),
                    (name for name in candidates if name not in used_names),
                    strict=False,
                )
            )
            for node in nodes[1:]:
                if isinstance(node, ast.Nonlocal):
                    node.names = [new_names.get(name, name) for name in node.names]
                elif isinstance(node, ast.Name | ast.arg | Function | ast.ExceptHandler):
                    field = {ast.Name: "id", ast.arg: "arg"}.get(type(node), "name")
                    setattr(node, field, new_names.get(getattr(node, field), getattr(node, field)))


def _generate_names() -> Iterator[str]:
    return (f"_{a}{b}" for a in string.ascii_uppercase for b in string.ascii_letters)


def _generate_candidates(segment: Segment) -> Iterator[str]:
    """Yield names for variables: those that the segment has anyway, then the most common others."""
    sites = _list_attribute_sites(walk_statements(segment.body))
    names = dict.fromkeys(name for _, _, name in sites if re.fullmatch(r"_[A-Z][a-zA-Z]", name))
    yield from names
    yield from (name for name in _generate_names() if name not in names)


def _list_shadowing_names(segment: Segment) -> dict[Symbol, set[str]]:
    """Return, for each symbol that is evaluated in a class body, the names that would hide it."""
    names = defaultdict[Symbol, set[str]](set)
    for definition in walk_statements(segment.body):
        if isinstance(definition, ast.ClassDef):
            class_names = {name for _, _, name in _list_class_sites(definition)}
            for statement in definition.body:
                parts: list[ast.AST] = [statement]
                if isinstance(statement, Function):
                    parts = [statement.args, *statement.decorator_list]
                for node in itertools.chain(*map(walk_tree, parts)):
                    if isinstance(node, Reference):
                        names[node.symbol] |= class_names
    return names


def _list_class_sites(node: ast.ClassDef) -> Iterator[tuple[ast.AST, str, str]]:
    """Yield the names in a class body that are attributes of that class."""
    for statement in node.body:
        if isinstance(statement, Definition):
            yield statement, "name", statement.name
        else:
            for inner in walk_tree(statement):
                if isinstance(inner, ast.Name):
                    yield inner, "id", inner.id


def _list_attribute_sites(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.AST, str, str]]:
    """Yield the node, the field and the name for each occurrence of an attribute."""
    for node in nodes:
        if isinstance(node, ast.Attribute | FieldName):
            yield node, "attr", node.attr
        elif isinstance(node, ast.ClassDef):
            yield from _list_class_sites(node)


def _list_defined_attributes(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the attributes that a class body defines, or that a method assigns through `self`."""
    for node, _, name in _list_attribute_sites(nodes):
        if not (isinstance(getattr(node, "ctx", None), ast.Load) or _is_foreign_attribute(node)):
            yield name


def _is_foreign_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self"


def _list_class_attributes(program: Program, definition: ast.AST) -> set[str]:
    """Return the attributes that a class defines or inherits."""
    parts = [definition, *program.detached_methods.get(definition, ())]
    names = set(_list_defined_attributes(node for part in parts for node in walk_tree(part)))
    names |= vars(definition).get("annotated_names", set())
    for base in getattr(definition, "bases", [definition]):  # an alias refers to its class
        for node in walk_tree(base):
            if isinstance(node, Reference) and not node.is_store:
                names.update(
                    *(_list_class_attributes(program, it) for it in node.symbol.statements)
                )
    return names


class _NameWriter(ast.NodeTransformer):
    def visit_Reference(self, node: Reference) -> ast.AST:
        return ast.Name(node.symbol.linked_name, ast.Store() if node.is_store else ast.Load())

    def visit_SymbolMember(self, node: SymbolMember) -> ast.AST:
        return ast.Attribute(self.visit(node.value), node.symbol.linked_name)

    def visit_SymbolName(self, node: SymbolName) -> ast.AST:
        return ast.Constant(node.symbol.linked_name)

    def visit_FieldName(self, node: FieldName) -> ast.AST:
        return ast.Constant(node.attr)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        node.names = [symbol.linked_name for symbol in vars(node)["symbols"]]
        return node

    def visit_alias(self, node: ast.alias) -> ast.AST:
        for symbol in vars(node).get("symbols", ()):
            node.asname = symbol.linked_name
        return node
