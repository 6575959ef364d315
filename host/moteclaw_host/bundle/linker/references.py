"""Turns each reference that crosses segments into a call of firmware/loader.py.

By default the target is loaded for that one use. The layout's holds extend that.
"""

import ast
from collections import Counter

from moteclaw import Fault
from moteclaw_host.bundle.linker.constants import get_literal
from moteclaw_host.bundle.linker.layout import Retention
from moteclaw_host.bundle.linker.placement import find_segment
from moteclaw_host.bundle.linker.program import (
    PACKAGE,
    Definition,
    Function,
    ModuleReference,
    Program,
    Reference,
    Segment,
    Symbol,
    walk_statements,
    walk_tree,
)

_MAX_INDIRECT_USES = 7  # beyond this, `moteclaw.name` takes more heap than a global does


class SymbolMember(ast.expr):
    """The attribute for `symbol` of the segment object `value`."""

    _fields = ("value",)

    def __init__(self, value: ast.expr, symbol: Symbol) -> None:
        self.value, self.symbol = value, symbol


class SymbolName(ast.expr):
    """The linked name of `symbol`, as a string."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


def rewrite_references(program: Program, segment: Segment) -> None:
    """Afterwards, `segment` refers directly only to its own symbols and to resident ones."""
    rewriter = _Rewriter(program, segment)
    segment.body = rewriter.create_hold_statements() + list(map(rewriter.visit, segment.body))


def import_symbols(program: Program, segment: Segment, *, may_alias: bool = True) -> None:
    """Make resident symbols attributes of the `moteclaw` module, and import external ones."""
    nodes = walk_statements(segment.body)
    use_counts = Counter(node.symbol for node in nodes if isinstance(node, Reference))
    local_symbols: dict[Symbol, Symbol] = {}
    header: list[ast.stmt] = []
    for symbol, use_count in use_counts.items():
        is_resident = symbol.segment is program.resident
        if symbol.is_external and segment is program.resident:
            symbol.segment = segment
            header.append(_create_import(symbol, symbol))
        elif symbol.is_external and not is_resident:
            local_symbols[symbol] = Symbol(symbol.module, symbol.name, segment=segment)
            header.append(_create_import(symbol, local_symbols[symbol]))
        elif is_resident and segment is not program.resident and use_count > _MAX_INDIRECT_USES:
            is_constant = symbol.is_external or isinstance(symbol.statements[0], Definition)
            if may_alias and is_constant:
                local_symbols[symbol] = alias = Symbol(segment.name, symbol.name, segment=segment)
                header.append(_create_assignment(Reference(alias, True), Reference(symbol)))
    body = list(map(_Localizer(local_symbols).visit, segment.body))
    segment.body = header + body
    if segment is not program.resident:
        segment.body = list(map(_ResidentQualifier(program.resident).visit, segment.body))


def _create_import(external: Symbol, target: Symbol) -> ast.stmt:
    alias = ast.alias(external.name)
    vars(alias)["symbols"] = [target]
    return ast.ImportFrom(external.module, [alias], 0) if external.module else ast.Import([alias])


def _create_assignment(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([target], value, lineno=0)


class _Localizer(ast.NodeTransformer):
    def __init__(self, local_symbols: dict[Symbol, Symbol]) -> None:
        self._local_symbols = local_symbols

    def visit_Reference(self, node: Reference) -> ast.AST:
        return Reference(self._local_symbols.get(node.symbol, node.symbol), node.is_store)


class _ResidentQualifier(ast.NodeTransformer):
    def __init__(self, resident: Segment) -> None:
        self._resident = resident

    def visit_Reference(self, node: Reference) -> ast.AST:
        is_resident = node.symbol.segment is self._resident
        return SymbolMember(ast.Name(PACKAGE), node.symbol) if is_resident else node


class _Rewriter(ast.NodeTransformer):
    def __init__(self, program: Program, segment: Segment) -> None:
        self._program, self._segment = program, segment
        self._segment_holds = {
            held: Symbol(segment.name, held.name, segment=segment) for held in segment.held_segments
        }
        self._local_holds: dict[Segment, str] = {}  # the variables of the enclosing function
        self._is_in_coroutine = False
        self._eager_values: set[ast.expr] = set()

    def create_hold_statements(self) -> list[ast.stmt]:
        """Load the held segments. One that a later one also holds is pinned, so both share it."""
        statements: list[ast.stmt] = []
        later_holds: set[Segment] = set()
        for held, symbol in reversed(self._segment_holds.items()):
            is_shared = held in later_holds
            value = self._call_loader("pin_segment" if is_shared else "load_segment", held)
            statements = [self._create_unpin(held, statements)] if is_shared else statements
            statements.insert(0, _create_assignment(Reference(symbol, True), value))
            later_holds.update(held.held_segments)
        return statements

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        outer_state = self._local_holds, self._is_in_coroutine
        self._is_in_coroutine = isinstance(node, ast.AsyncFunctionDef)
        for held in self._program.function_holds.get(node, ()):
            self._local_holds = self._local_holds | {held: f"segment_{held.index}"}
            self._insert_hold(node, held)
        self.generic_visit(node)
        for pinned in self._program.function_pins.get(node, ()):
            pin = ast.Expr(self._call_loader("pin_segment", pinned))
            node.body = [pin, self._create_unpin(pinned, node.body)]
        self._local_holds, self._is_in_coroutine = outer_state
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def _insert_hold(self, function: Function, held: Segment) -> None:
        """Load `held` into a local variable as late as is possible before all of its uses."""

        def is_user(node: ast.AST) -> bool:
            references = (inner for inner in walk_tree(node) if isinstance(inner, Reference))
            return any(reference.symbol.segment is held for reference in references)

        if not is_user(function):
            raise Fault(f"layout.toml has {function.name} hold {held.name}, which it does not use.")
        block, is_in_loop = function.body, False
        while len(users := list(filter(is_user, block))) == 1:
            using_fields = [
                value
                for _, value in ast.iter_fields(users[0])
                for child in (value if isinstance(value, list) else [value])
                if isinstance(child, ast.AST) and is_user(child)
            ]
            inner_block = using_fields[0]
            if isinstance(users[0], Definition) or not (
                isinstance(inner_block, list)
                and isinstance(inner_block[0], ast.stmt)
                and all(value is inner_block for value in using_fields)
            ):
                break
            block, is_in_loop = inner_block, is_in_loop or isinstance(users[0], ast.For | ast.While)
        name, value = self._local_holds[held], self._call_loader("load_segment", held)
        if is_in_loop:
            function.body.insert(0, _create_assignment(ast.Name(name), ast.Constant(None)))
            value = ast.BoolOp(ast.Or(), [ast.Name(name), value])
        block.insert(block.index(users[0]), _create_assignment(ast.Name(name, ast.Store()), value))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(Reference(symbol=callee), [Reference(symbol=target), *arguments], []) if (
                callee.name == "partial" and self._needs_thunk(target)
            ):
                return self._call_by_name("Thunk", target, list(map(self.visit, arguments)))
            case ast.Call(Reference(symbol=target)) if segment := self._get_foreign_segment(target):
                node.args = list(map(self.visit, node.args))
                node.keywords = list(map(self.visit, node.keywords))
                is_held = segment in self._local_holds or segment in self._segment_holds
                if not is_held and segment.retention is not Retention.PERSISTENT:
                    if self._segment.is_staged:
                        return self._call_by_name("run_stage", target, node.args, node.keywords)
                    if self._is_in_coroutine:
                        return self._call_by_name("call_segment", target, node.args, node.keywords)
                node.func = SymbolMember(self._get_segment_object(segment), target)
                return node
            case ast.Call(Reference()):
                node.args = list(map(self.visit, node.args))
                node.keywords = list(map(self.visit, node.keywords))
                return node
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """A local variable that is assigned a function keeps that function loaded."""
        match node:
            case ast.Assign([ast.Name() as target], value):
                pairs = [(target, value)]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = list(zip(targets, values, strict=False))  # type: ignore[arg-type]
            case _:
                pairs = []
        self._eager_values.update(value for target, value in pairs if isinstance(target, ast.Name))
        return self.generic_visit(node)

    def visit_Reference(self, node: Reference) -> ast.AST:
        symbol = node.symbol
        if symbol.is_function and node not in self._eager_values and self._needs_thunk(symbol):
            return self._call_by_name("Thunk", symbol, [])
        if not (segment := self._get_foreign_segment(symbol)):
            return node
        if node.is_store:
            raise Fault(f"{self._segment.name} assigns {symbol.name}, which is in {segment.name}.")
        return get_literal(symbol) or SymbolMember(self._get_segment_object(segment), symbol)

    def visit_ModuleReference(self, node: ModuleReference) -> ast.AST:
        relative_name = node.module.name.removeprefix(f"{PACKAGE}.")
        return self._get_segment_object(find_segment(self._program, relative_name))

    def visit_Global(self, node: ast.Global) -> ast.AST:
        if self._segment.retention is not Retention.PERSISTENT:
            raise Fault(
                f"{self._segment.name} assigns the global {node.names[0]}, which is lost when the "
                "segment is unloaded. Keep it in an object, or make the segment persistent."
            )
        return node

    def _get_foreign_segment(self, symbol: Symbol) -> Segment | None:
        """Return the segment of `symbol` if it must be loaded before the symbol is used."""
        is_loaded = symbol.is_external or symbol.segment in (self._segment, self._program.resident)
        return None if is_loaded else symbol.segment

    def _needs_thunk(self, symbol: Symbol) -> bool:
        """A function that is passed as a value must not keep its segment loaded until its call."""
        if symbol.segment is self._segment:
            return self._segment.retention is not Retention.PERSISTENT and symbol.name[0] != "_"
        return bool(self._get_foreign_segment(symbol))

    def _get_segment_object(self, segment: Segment) -> ast.expr:
        if segment in self._local_holds:
            return ast.Name(self._local_holds[segment])
        if segment in self._segment_holds:
            return Reference(self._segment_holds[segment])
        return self._call_loader("load_segment", segment)

    def _call_loader(self, name: str, segment: Segment, *arguments: ast.expr) -> ast.expr:
        function = Reference(self._program.get_loader_symbol(name))
        return ast.Call(function, [ast.Constant(segment.key), *arguments], [])

    def _call_by_name(
        self,
        name: str,
        target: Symbol,
        arguments: list[ast.expr],
        keywords: list[ast.keyword] | None = None,
    ) -> ast.expr:
        assert target.segment
        call = self._call_loader(name, target.segment, SymbolName(target), *arguments)
        vars(call)["keywords"] = keywords or []
        return call

    def _create_unpin(self, segment: Segment, body: list[ast.stmt]) -> ast.stmt:
        return ast.Try(body, [], [], [ast.Expr(self._call_loader("unpin_segment", segment))])
