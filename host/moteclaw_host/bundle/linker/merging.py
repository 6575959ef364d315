"""Merges functions, so that several share one function object, table entry and block of bytecode.

Those take about 70 bytes of heap for each function. A merged function gets a selector as its first
argument, and branches on it to the body of one member. A function can be a member if each of its
uses is a call that the linker can see.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from moteclaw_host.bundle.linker.detaching import count_definitions
from moteclaw_host.bundle.linker.frame_size import (
    MAX_STACK_FRAME_WORDS,
    FrameSize,
    estimate_frame_size,
    list_variables,
)
from moteclaw_host.bundle.linker.layout import Retention
from moteclaw_host.bundle.linker.parser import is_literal
from moteclaw_host.bundle.linker.program import (
    LOADER_MODULE,
    Function,
    ModuleReference,
    Program,
    Reference,
    Segment,
    Symbol,
    get_origin,
    set_origin,
    walk_statements,
    walk_tree,
)
from moteclaw_host.bundle.linker.references import SymbolMember, SymbolName

_MAX_MEMBER_COUNT = 16  # which four comparisons tell apart
# A node compiles to about 1.5 bytes. A segment that loads for each use must fit a fragmented heap.
_MAX_NODE_COUNT, _MAX_PERSISTENT_NODE_COUNT = 240, 1200
_MAX_COROUTINE_GROWTH_WORDS = 4  # a coroutine keeps its frame on the heap while it waits
_UNMERGEABLE_NODES = (
    Function | ast.Lambda | ast.comprehension | ast.Global | ast.Import | ast.ImportFrom
)


@dataclass
class _CallSite:
    call: ast.Call
    segment: Segment
    target: ast.expr  # the node that names the function
    argument_index: int = 0  # of the function's first argument in `call.args`


@dataclass(eq=False)
class _Member:
    function: Function
    segment: Segment
    owner: ast.ClassDef | None  # the class of a method
    sites: list[_CallSite]
    frame: FrameSize
    node_count: int

    @property
    def parameter_count(self) -> int:
        return len(self.function.args.args) + len(self.function.args.kwonlyargs)


def mark_method_references(program: Program, preserved_names: set[str]) -> None:
    """Set `method` on each attribute whose name identifies a method. Call this before mangling."""
    nodes = [node for it in program.modules.values() for node in walk_statements(it.body)]
    modules = {node.module for node in nodes if isinstance(node, ModuleReference)}
    excluded_names = preserved_names | {name for it in modules for name in it.bindings}
    definition_counts, methods = count_definitions(nodes), dict[str, Function]()
    for definition in (node for node in nodes if isinstance(node, ast.ClassDef)):
        class_names = {
            node.id
            for statement in definition.body
            if not isinstance(statement, Function)
            for node in walk_tree(statement)
            if isinstance(node, ast.Name)
        }
        for method in (it for it in definition.body if isinstance(it, Function)):
            is_internal = "_" in method.name and not method.name.endswith("__")
            is_excluded = method.name in excluded_names or method.name in class_names
            if is_internal and not is_excluded and definition_counts[method.name] == 1:
                methods[method.name] = method
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in methods:
            vars(node)["method"] = methods[node.attr]


def merge_functions(program: Program, main: Segment, exported_symbols: list[Symbol]) -> None:
    """Merge the functions of each segment, and rewrite their calls in all segments and `main`."""
    sites = _find_call_sites(program, main)
    for symbol in [*exported_symbols, *program.modules[LOADER_MODULE].list_symbols()]:
        sites.pop(symbol.statements[0], None)
    for segment in program.segments:
        scopes = defaultdict[tuple[ast.ClassDef | None, str], list[_Member]](list)
        for member in _list_members(segment, sites):
            owner = member.owner if _stays_in_class(program, member) else None
            scopes[owner, _get_kind(member.function)].append(member)
        for (owner, kind), members in scopes.items():
            for group in _partition_members(members, is_coroutine=kind != "function"):
                if len(group) > 1:
                    _merge_group(program, group, owner)


def _find_call_sites(program: Program, main: Segment) -> dict[ast.AST, list[_CallSite]]:
    """Return the calls of each function that has no other use, such as being passed as a value."""
    call_functions = [program.get_loader_symbol(name) for name in ("call_segment", "run_stage")]
    sites, values = defaultdict[ast.AST, list[_CallSite]](list), set[ast.AST]()
    for segment in (*program.segments, main):
        sites_by_target: dict[ast.AST, _CallSite] = {}
        for node in walk_statements(segment.body):  # a call precedes its operands
            match node:
                case ast.Call(Reference(symbol=callee), [_, name, *_]) if callee in call_functions:
                    sites_by_target[name] = _CallSite(node, segment, name, 2)
                case ast.Call(callee):
                    sites_by_target[callee] = _CallSite(node, segment, callee)
                case _ if (function := _get_function(node)) and node in sites_by_target:
                    sites[function].append(sites_by_target[node])
                case _ if function:
                    values.add(function)
    return {function: calls for function, calls in sites.items() if function not in values}


def _get_function(node: ast.AST) -> ast.AST | None:
    """Return the definition that `node` names, unless other code may look that up by name."""
    if isinstance(node, Reference | SymbolMember | SymbolName):
        is_defined_once = len(node.symbol.statements) == 1
        return (
            node.symbol.statements[0] if is_defined_once and not node.symbol.linked_name else None
        )
    return vars(node).get("method")


def _list_members(segment: Segment, sites: dict[ast.AST, list[_CallSite]]) -> Iterator[_Member]:
    for statement in segment.body:
        owner = statement if isinstance(statement, ast.ClassDef) else None
        for function in owner.body if owner else [statement]:
            if not isinstance(function, Function) or function not in sites:
                continue
            nodes = walk_statements(function.body)
            if _is_mergeable(function, nodes) and all(
                _bind_arguments(function, site) is not None for site in sites[function]
            ):
                node_count = sum(isinstance(node, ast.expr | ast.stmt) for node in nodes)
                frame = estimate_frame_size(function)
                yield _Member(function, segment, owner, sites[function], frame, node_count)


def _is_mergeable(function: Function, nodes: list[ast.AST]) -> bool:
    """A nested scope would make each call of the merged function allocate its closure's cells."""
    signature = function.args
    if function.decorator_list or signature.vararg or signature.kwarg or signature.posonlyargs:
        return False
    return not any(
        isinstance(node, _UNMERGEABLE_NODES) or getattr(node, "id", None) == "super"
        for node in nodes
    )


def _bind_arguments(function: Function, site: _CallSite) -> list[ast.expr] | None:
    """Return one argument for each parameter but `self`, or None if that would change the call."""
    signature, arguments = function.args, site.call.args[site.argument_index :]
    is_method = isinstance(site.target, ast.Attribute)
    names = [it.arg for it in (*signature.args, *signature.kwonlyargs)][is_method:]
    defaults = dict(
        zip(names[::-1], [*signature.defaults, *signature.kw_defaults][::-1], strict=False)
    )
    if any(isinstance(it, ast.Starred) for it in arguments) or len(arguments) > len(names):
        return None
    keywords = list(site.call.keywords)
    for name in names[len(arguments) :]:
        if keywords and keywords[0].arg == name:
            arguments.append(keywords.pop(0).value)
        elif (default := defaults.get(name)) and _is_constant(default):
            arguments.append(copy.deepcopy(default))
        else:
            return None
    return None if keywords else arguments


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return is_literal(node.left) and is_literal(node.right)
    return is_literal(node)


def _stays_in_class(program: Program, method: _Member) -> bool:
    """Return whether, as a function, it would need a load, or a lookup in frequently run code."""
    segment = method.segment
    callers = {site.segment for site in method.sites} - {segment}
    if segment is program.resident or not callers:
        return False
    retentions = {caller.retention for caller in callers}
    return segment.retention is not Retention.PERSISTENT or Retention.PERSISTENT in retentions


def _get_kind(function: Function) -> str:
    if isinstance(function, ast.AsyncFunctionDef):
        return "coroutine"
    has_yield = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in walk_tree(function))
    return "generator" if has_yield else "function"


def _partition_members(members: list[_Member], is_coroutine: bool) -> list[list[_Member]]:
    """Put each member in the first group that can take it, those with small frames first."""
    groups: list[list[_Member]] = []
    for member in sorted(members, key=lambda it: (sum(it.frame), it.frame)):
        group = next((it for it in groups if _can_merge([*it, member], is_coroutine)), None)
        if group:
            group.append(member)
        else:
            groups.append([member])
    return groups


def _can_merge(group: list[_Member], is_coroutine: bool) -> bool:
    is_persistent = group[0].segment.retention is Retention.PERSISTENT
    max_node_count = _MAX_PERSISTENT_NODE_COUNT if is_persistent else _MAX_NODE_COUNT
    if len(group) > _MAX_MEMBER_COUNT or sum(it.node_count for it in group) > max_node_count:
        return False
    frames = [it.frame for it in group] + [FrameSize(it.parameter_count + 1, 2, 0) for it in group]
    merged_words = sum(map(max, zip(*frames, strict=True)))
    smallest_words = min(sum(it.frame) for it in group)
    if is_coroutine:
        return merged_words <= smallest_words + _MAX_COROUTINE_GROWTH_WORDS
    # A call that did not allocate its frame must not begin to.
    return merged_words <= MAX_STACK_FRAME_WORDS or smallest_words > MAX_STACK_FRAME_WORDS


def _merge_group(program: Program, group: list[_Member], owner: ast.ClassDef | None) -> None:
    """Replace the members with a method of `owner`, or without one with a function."""
    first, segment = group[0].function, group[0].segment
    symbol = Symbol(segment.name, first.name, segment=segment, is_reachable=True)
    for selector, member in enumerate(group):
        for site in member.sites:
            arguments = _bind_arguments(member.function, site) or []
            if owner:
                vars(site.target)["attr"] = first.name
            elif isinstance(site.target, ast.Attribute):
                site.call.func = _create_reference(program, symbol, site.segment)
                arguments.insert(0, site.target.value)
            else:
                vars(site.target)["symbol"] = symbol
            site.call.args[site.argument_index :] = [ast.Constant(selector), *arguments]
            site.call.keywords = []

    selector_index = 1 if owner else 0  # it follows `self`
    counts = [member.parameter_count + 1 for member in group]
    parameters = [ast.arg(_get_variable_name(index)) for index in range(max(counts))]
    defaults: list[ast.expr] = [ast.Constant(None) for _ in parameters[min(counts) :]]
    bodies = [_rename_variables(member, selector_index) for member in group]
    merged = type(first)(
        first.name,
        ast.arguments(args=parameters, defaults=defaults),
        _build_dispatch(bodies, 0, _get_variable_name(selector_index)),
        lineno=0,
    )
    set_origin(merged, get_origin(first))
    for member in group:
        scope = member.owner or segment
        scope.body = [it for it in scope.body if it is not member.function]
        scope.body = scope.body or ([ast.Pass()] if member.owner else [])
    symbol.statements.append(merged)
    vars(merged)["symbols"] = [] if owner else [symbol]
    (owner or segment).body.insert(0, merged)  # the segment's own statements may call it


def _create_reference(program: Program, symbol: Symbol, user: Segment) -> ast.expr:
    assert symbol.segment
    if symbol.segment in (user, program.resident):
        return Reference(symbol)
    load_segment = Reference(program.get_loader_symbol("load_segment"))
    return SymbolMember(ast.Call(load_segment, [ast.Constant(symbol.segment.key)]), symbol)


def _get_variable_name(index: int) -> str:
    return f"merged_variable_{index}"


def _rename_variables(member: _Member, selector_index: int) -> list[ast.stmt]:
    """Return the member's body. Members share variables, and reuse the selector's for a local."""
    function, names = member.function, list_variables(member.function)
    indexes = [index for index in range(len(names) + 1) if index != selector_index]
    indexes.insert(member.parameter_count, selector_index)
    new_names = dict(zip(names, map(_get_variable_name, indexes), strict=False))
    for node in walk_statements(function.body):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
        elif isinstance(node, ast.ExceptHandler) and node.name:
            node.name = new_names[node.name]
    origins = [get_origin(node) for node in walk_statements(function.body)]
    body = [*function.body, ast.Return()]  # the compiler drops it if it is unreachable
    set_origin(body[-1], max(filter(None, origins), default=get_origin(function)))
    return body


def _build_dispatch(bodies: list[list[ast.stmt]], start: int, selector: str) -> list[ast.stmt]:
    """Return a binary search for the body that `selector` numbers. The first one has `start`."""
    if len(bodies) == 1:
        return bodies[0]
    count = len(bodies) // 2
    test: ast.expr = ast.Compare(ast.Name(selector), [ast.Lt()], [ast.Constant(start + count)])
    if start + count == 1:
        test = ast.UnaryOp(ast.Not(), ast.Name(selector))
    branch = ast.If(test, _build_dispatch(bodies[:count], start, selector))
    set_origin(branch, next(filter(None, map(get_origin, bodies[0])), None))
    return [branch, *_build_dispatch(bodies[count:], start + count, selector)]
