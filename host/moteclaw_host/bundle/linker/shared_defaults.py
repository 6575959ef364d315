"""Moves the classes' empty defaults, such as 0 and None, to one base class.

Each entry of a class takes 16 bytes. Mangling gives attributes with equal defaults the same name
where it can, so one entry in the base class then serves many classes.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator

from moteclaw_host.bundle.linker.layout import Retention
from moteclaw_host.bundle.linker.program import (
    PACKAGE,
    Definition,
    Program,
    Reference,
    Symbol,
    walk_statements,
)

_EMPTY_VALUES = {"0", "False", "None", "''", "()"}


def list_persistent_defaults(program: Program) -> list[tuple[str, str]]:
    """Return the name and the source of each empty default in a class that stays loaded."""
    return [
        (name, value)
        for segment in program.segments
        if segment.retention is Retention.PERSISTENT
        for definition in segment.body
        for name, value in _iter_defaults(definition)
    ]


def share_defaults(program: Program, mangled_names: set[str]) -> None:
    """Create the base class, and remove its entries from the others. Run this after mangling."""
    counts = defaultdict[str, Counter[str]](Counter)
    for name, value in list_persistent_defaults(program):
        counts[name][value] += name in mangled_names
    commonest = {name: values.most_common(1)[0] for name, values in counts.items()}
    shared = {name: value for name, (value, count) in commonest.items() if count > 1}
    if not shared:
        return
    source = "class Defaults:" + "".join(f"\n {name} = {value}" for name, value in shared.items())
    (base,) = ast.parse(source).body
    symbol = Symbol(PACKAGE, "Defaults", statements=[base], segment=program.resident)
    vars(base)["symbols"] = [symbol]
    removals = [
        (definition, lineage[-1], names)
        for segment in program.segments
        for definition in segment.body
        if (lineage := _list_lineage(definition))
        and (names := {it for it, value in _iter_defaults(definition) if shared.get(it) == value})
    ]
    for definition, root, names in removals:
        _remove_defaults(definition, names)
        root.bases = [Reference(symbol)]
    program.resident.body.insert(0, base)


def _iter_defaults(definition: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yield each empty default that the class could inherit from a new base class of its root."""
    if not (lineage := _list_lineage(definition)):
        return
    inherited = [it for ancestor in lineage[1:] for it in ancestor.body]
    fixed_names = {it.name for it in inherited if isinstance(it, Definition)}
    fixed_names |= {it.id for it in _list_class_names(inherited)}
    own_names = Counter(it.id for it in _list_class_names(lineage[0].body))
    for statement in lineage[0].body:
        match statement:
            case ast.Assign(targets, ast.Constant() | ast.Tuple([]) as value):
                for name in (it.id for it in targets if isinstance(it, ast.Name)):
                    is_movable = name not in fixed_names and own_names[name] == 1
                    if is_movable and ast.unparse(value) in _EMPTY_VALUES:
                        yield name, ast.unparse(value)


def _list_class_names(body: list[ast.stmt]) -> list[ast.Name]:
    nodes = walk_statements([it for it in body if not isinstance(it, Definition)])
    return [node for node in nodes if isinstance(node, ast.Name)]


def _list_lineage(definition: ast.stmt) -> list[ast.ClassDef]:
    """Return a class and its ancestors, or nothing unless they are single, and all of the core."""
    match definition:
        case ast.ClassDef(bases=[]):
            return [definition]
        case ast.ClassDef(bases=[Reference(symbol=Symbol(statements=[parent]))]):
            ancestors = _list_lineage(parent)
            return [definition, *ancestors] if ancestors else []
    return []


def _remove_defaults(definition: ast.stmt, names: set[str]) -> None:
    assert isinstance(definition, ast.ClassDef)
    for index, statement in enumerate(definition.body):
        if isinstance(statement, ast.Assign):
            statement.targets = [
                it for it in statement.targets if getattr(it, "id", "") not in names
            ]
            definition.body[index] = statement if statement.targets else ast.Pass()
