"""Replaces imports and module-level names with references to symbols.

An import of the core only binds a name, at the top level as in a function. It loads nothing.
"""

import ast
from collections.abc import Iterator, Mapping

from moteclaw import Fault
from moteclaw_host.bundle.linker.program import (
    MAIN_MODULE,
    PACKAGE,
    Definition,
    Function,
    Module,
    ModuleReference,
    Program,
    Reference,
    Symbol,
    walk_tree,
)

_Binding = Symbol | Module
_Scope = dict[str, _Binding | None]  # None for a local variable
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def resolve_names(program: Program) -> None:
    binder = _Binder(program)
    for module in program.modules.values():
        binder.bind_definitions(module)
    for module in program.modules.values():
        binder.bind_imports(module)
    for module in program.modules.values():
        body = [node for node in module.body if not isinstance(node, ast.Import | ast.ImportFrom)]
        module.body = list(map(_Resolver(binder, module).visit, body))


def _is_core_import(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and str(node.module).partition(".")[0] == PACKAGE


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, without entering nested scopes."""
    yield node
    if isinstance(node, _Comprehension):  # `:=` binds in the enclosing scope
        yield from (inner.target for inner in walk_tree(node) if isinstance(inner, ast.NamedExpr))
    elif not isinstance(node, Definition | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _walk_scope(child)


def _list_bound_names(statement: ast.AST) -> Iterator[str]:
    for node in _walk_scope(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(_, str(name)):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]


class _Binder:
    """Fills in each module's `bindings` and `dependencies`."""

    def __init__(self, program: Program) -> None:
        self._modules = program.modules
        self._external_symbols: dict[tuple[str, str], Symbol] = {}
        self._bound_modules: set[Module] = set()

    def bind_definitions(self, module: Module) -> None:
        for statement in module.body:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                if any(isinstance(node, ast.alias) for node in _walk_scope(statement)):
                    raise Fault(
                        f"{module.path}:{statement.lineno} has a conditional import at module "
                        "level, which the linker does not support. Assign from `__import__`."
                    )
                for name in _list_bound_names(statement):
                    symbol = module.bindings.setdefault(name, Symbol(module.name, name))
                    assert isinstance(symbol, Symbol)
                    symbol.statements.append(statement)

    def bind_imports(self, module: Module) -> None:
        if module in self._bound_modules:
            return
        self._bound_modules.add(module)
        for statement in module.body:
            if _is_core_import(statement):
                assert isinstance(statement, ast.ImportFrom)
                for alias in statement.names:
                    binding = self.resolve_member(str(statement.module), alias.name, module)
                    module.bindings[alias.asname or alias.name] = binding
                    owner_name = binding.name if isinstance(binding, Module) else binding.module
                    module.dependencies += filter(None, [self._modules.get(owner_name)])
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                source = getattr(statement, "module", "")
                for alias in statement.names:
                    symbol = Symbol(source, alias.name, is_external=True)
                    symbol = self._external_symbols.setdefault((source, alias.name), symbol)
                    module.bindings[alias.asname or alias.name] = symbol

    def resolve_member(self, module_name: str, name: str, importer: Module) -> _Binding:
        """Return the submodule or the binding `name` of the module `module_name`."""
        if submodule := self._modules.get(f"{module_name}.{name}"):
            return submodule
        if module := self._modules.get(module_name):
            if name not in module.bindings:
                self.bind_imports(module)
            if name in module.bindings:
                return module.bindings[name]
        raise Fault(f"{importer.path} uses {module_name}.{name}, which a board does not have.")


class _Resolver(ast.NodeTransformer):
    def __init__(self, binder: _Binder, module: Module) -> None:
        self._binder, self._module = binder, module
        self._scopes: list[_Scope] = []  # of the enclosing functions
        self._class_names: set[str] | None = None  # bound so far, when directly in a class body

    def visit_FunctionDef(self, node: Function | ast.Lambda) -> ast.AST:
        node.args = self.visit(node.args)  # the defaults belong to the enclosing scope
        if not isinstance(node, ast.Lambda):
            node.decorator_list = list(map(self.visit, node.decorator_list))
        parameters = [inner.arg for inner in walk_tree(node.args) if isinstance(inner, ast.arg)]
        scope: _Scope = dict.fromkeys(parameters)
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        for statement in body:
            scope |= dict.fromkeys(_list_bound_names(statement))
        for inner in (inner for statement in body for inner in _walk_scope(statement)):
            if isinstance(inner, ast.Global | ast.Nonlocal):
                scope = {name: value for name, value in scope.items() if name not in inner.names}
            elif isinstance(inner, ast.ImportFrom) and _is_core_import(inner):
                for alias in inner.names:
                    binding = self._binder.resolve_member(
                        str(inner.module), alias.name, self._module
                    )
                    scope[alias.asname or alias.name] = binding
        holder = ast.Module(body, [])  # type: ignore[arg-type]
        self._visit_in_scope(holder, scope)
        vars(node)["body"] = holder.body[0] if isinstance(node, ast.Lambda) else holder.body
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ListComp(self, node: _Comprehension) -> ast.AST:
        first_generator = node.generators[0]
        iterable, first_generator.iter = self.visit(first_generator.iter), ast.Constant(None)
        targets = [name for loop in node.generators for name in _list_bound_names(loop.target)]
        self._visit_in_scope(node, dict.fromkeys(targets))
        first_generator.iter = iterable
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _visit_in_scope(self, node: ast.AST, scope: _Scope) -> None:
        class_names, self._class_names = self._class_names, None
        self._scopes.append(scope)
        self.generic_visit(node)
        self._scopes.pop()
        self._class_names = class_names

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        if self._scopes:  # its members would be renamed as the function's local variables
            raise Fault(
                f"{self._module.path}:{node.lineno} defines class {node.name} inside a function, "
                "which the linker does not support. Define it at module level."
            )
        node.bases = list(map(self.visit, node.bases))
        outer_names, self._class_names = self._class_names, set[str]()
        for index, statement in enumerate(node.body):
            node.body[index] = self.visit(statement)
            self._class_names.update(_list_bound_names(statement))
        self._class_names = outer_names
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        if not _is_core_import(node):
            return node
        # main.py imports the core only on some paths, so it keeps the position of each import.
        return ast.Import([ast.alias(PACKAGE)]) if self._module.name == MAIN_MODULE else None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_store = not isinstance(node.ctx, ast.Load)
        if self._class_names is not None and (is_store or node.id in self._class_names):
            return node
        scopes: list[Mapping[str, _Binding | None]] = [self._module.bindings, *self._scopes]
        for scope in reversed(scopes):
            if node.id in scope:
                binding = scope[node.id]
                return _create_reference(binding, is_store) if binding else node
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = self.visit(node.value)
        if not isinstance(node.value, ModuleReference):
            return node
        binding = self._binder.resolve_member(node.value.module.name, node.attr, self._module)
        return _create_reference(binding, not isinstance(node.ctx, ast.Load))

    def visit_AsyncWith(self, node: ast.AsyncWith) -> ast.AST:
        raise Fault(
            f"{self._module.path}:{node.lineno} has `async with`, whose exit allocates, so on a "
            "full heap it would keep its lock. Use `with await ...`, or `try` and `finally`."
        )

    def visit_Global(self, node: ast.Global) -> ast.AST:
        vars(node)["symbols"] = [self._module.bindings[name] for name in node.names]
        return node


def _create_reference(binding: _Binding, is_store: bool) -> ast.expr:
    return ModuleReference(binding) if isinstance(binding, Module) else Reference(binding, is_store)
