"""Turns the methods that layout.toml places in other segments into module-level functions.

A call of such a method becomes a call of the function. If the method's name does not identify it,
the class keeps a stub that forwards the call, which takes 80 bytes of heap.
"""

import ast
from collections import Counter

from moteclaw import Fault
from moteclaw_host.bundle.linker.layout import Layout
from moteclaw_host.bundle.linker.program import (
    FieldName,
    Function,
    Program,
    Reference,
    Symbol,
    get_origin,
    set_origin,
    walk_statements,
    walk_tree,
)


def detach_methods(program: Program, layout: Layout, preserved_names: set[str]) -> None:
    """Give each "module:Class.method" in `layout.segments` a symbol of that name.

    `preserved_names` are the classes and attributes that code outside the core may use.
    """
    members = [it for name, others in layout.segments.items() for it in (name, *others)]
    nodes = [node for it in program.modules.values() for node in walk_statements(it.body)]
    definition_counts = count_definitions(nodes)
    rewriter = _CallRewriter()
    for address in (it for it in members if "." in it.partition(":")[2]):
        method, class_symbol = (
            program.get_function(address),
            program.get_symbol(_get_class_address(address)),
        )
        is_constructor = method.name == "__init__"
        if is_constructor:
            needs_stub = class_symbol.name in preserved_names or _has_indirect_uses(
                class_symbol, nodes
            )
        else:
            needs_stub = method.name in preserved_names or definition_counts[method.name] > 1
            needs_stub |= "_" not in method.name or method.name.endswith("__")
        needs_stub |= bool(method.decorator_list)
        name = method.name
        symbol = _move_to_module(program, class_symbol, method, needs_stub)
        if is_constructor and not needs_stub:
            _return_instance(method, address)
            rewriter.constructors[class_symbol] = symbol
        elif not needs_stub:
            rewriter.methods[name] = symbol
    rewriter.partial = program.get_symbol("runtime.micro:partial") if rewriter.methods else None
    for module in program.modules.values():
        module.body = list(map(rewriter.visit, module.body))


def _get_class_address(address: str) -> str:
    return address.rpartition(".")[0]


def count_definitions(nodes: list[ast.AST]) -> Counter[str]:
    """Return how often each attribute is defined in a class body or assigned."""
    counts = Counter[str]()
    for node in nodes:
        match node:
            case ast.Attribute(_, name, ast.Store()) | ast.Name(name, ast.Store()):
                counts[name] += 1
            case FieldName(attr=name):
                counts[name] += 1
            case ast.ClassDef(body=body):
                counts.update(it.name for it in body if isinstance(it, Function))
    return counts


def _has_indirect_uses(class_symbol: Symbol, nodes: list[ast.AST]) -> bool:
    """Return whether the class may be subclassed, or instantiated other than by its name."""
    direct_uses = set[ast.AST]()
    for node in nodes:
        match node:
            case ast.Call(ast.Name("isinstance"), [_, classes]):
                direct_uses.update(walk_tree(classes))
            case ast.Call(callee):
                direct_uses.add(callee)
    uses = {it for it in nodes if isinstance(it, Reference) and it.symbol is class_symbol}
    (definition,) = class_symbol.statements
    return bool(uses - direct_uses or vars(definition)["bases"])


def _move_to_module(
    program: Program, class_symbol: Symbol, method: Function, needs_stub: bool
) -> Symbol:
    (definition,) = class_symbol.statements
    assert isinstance(definition, ast.ClassDef)
    module = program.modules[class_symbol.module]
    symbol = Symbol(module.name, f"{class_symbol.name}.{method.name}", statements=[method])
    index = definition.body.index(method)
    definition.body[index] = _create_stub(method, symbol) if needs_stub else ast.Pass()
    method.decorator_list = []
    for node in walk_tree(method):
        match node:
            case ast.Call(ast.Name("super"), []):
                node.args = [Reference(class_symbol), ast.Name(method.args.args[0].arg)]
    module.bindings[symbol.name] = symbol
    module.body.append(method)
    program.detached_methods.setdefault(definition, []).append(method)
    return symbol


def _create_stub(method: Function, symbol: Symbol) -> ast.stmt:
    (stub,) = ast.parse(f"def {method.name}(*args, **key): return call(*args, **key)").body
    vars(stub)["decorator_list"] = method.decorator_list
    vars(stub)["body"][0].value.func = Reference(symbol)
    set_origin(stub, get_origin(method))
    return stub


def _return_instance(constructor: Function, address: str) -> None:
    if any(isinstance(node, ast.Return) for node in walk_tree(constructor)):
        raise Fault(f"layout.toml detaches {address!r}, which has a `return`. Remove either.")
    constructor.body.append(ast.Return(ast.Name(constructor.args.args[0].arg)))


class _CallRewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.methods: dict[str, Symbol] = {}  # by attribute name
        self.constructors: dict[Symbol, Symbol] = {}  # by class
        self.partial: Symbol | None = None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(instance, name) if name in self.methods:
                node.func, node.args = Reference(self.methods[name]), [instance, *node.args]
            case Reference(symbol=symbol) if symbol in self.constructors:
                self.generic_visit(node)
                arguments = [ast.Call(node.func, [], []), *node.args]
                return ast.Call(Reference(self.constructors[symbol]), arguments, node.keywords)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A bound method becomes a partial function."""
        self.generic_visit(node)
        if node.attr not in self.methods:
            return node
        assert self.partial
        arguments = [Reference(self.methods[node.attr]), node.value]
        return ast.Call(Reference(self.partial), arguments, [])
