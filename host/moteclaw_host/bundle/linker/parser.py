"""Parses a module, and removes what a board does not run."""

import ast

from moteclaw_host.bundle.linker.program import Definition, Module, Origin, set_origin

_BUILD_CONSTANTS = {"MICROPYTHON": True, "TYPE_CHECKING": False}


def parse_module(name: str, path: str, source: str) -> Module:
    """Return the module without docstrings, annotations and branches for CPython or mypy."""
    tree = ast.parse(source, path)
    _record_origins(tree, path, "")
    return Module(name, path, _Stripper().visit(tree).body)


def _record_origins(parent: ast.AST, path: str, function: str) -> None:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt | ast.ExceptHandler):
            set_origin(node, Origin(path, node.lineno, function or "<module>"))
            is_scope = isinstance(node, Definition)
            scope = f"{function}.{node.name}".lstrip(".") if is_scope else function  # type: ignore
            _record_origins(node, path, scope)


def _evaluate_condition(node: ast.expr) -> bool | None:
    """Return the value of a condition on a board, or None if it depends on the run."""
    match node:
        case ast.Name(name):
            return _BUILD_CONSTANTS.get(name)
        case ast.UnaryOp(ast.Not(), operand):
            value = _evaluate_condition(operand)
            return None if value is None else not value
        case ast.BoolOp(operator, operands):
            decisive_value = isinstance(operator, ast.Or)
            for operand in operands:
                if (value := _evaluate_condition(operand)) in (None, decisive_value):
                    return value
            return not decisive_value
    return None


class _Stripper(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, ast.stmt | ast.ExceptHandler) and getattr(node, "body", None) == []:
            vars(node)["body"] = [ast.Pass()]
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        value = _evaluate_condition(node.test)
        statements = node.body if value else node.orelse
        return node if value is None else [s for s in statements if not isinstance(s, ast.Pass)]

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        value = _evaluate_condition(node.test)
        return node if value is None else node.body if value else node.orelse

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | list[ast.stmt] | None:
        match self.generic_visit(node):
            case ast.Assign([ast.Name("TYPE_CHECKING" | "__all__" | "__lazy_modules__")]):
                return None
            # As one statement, `a, b = 0, None` would keep a constant tuple on the heap.
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if all(
                map(is_literal, values)
            ):
                pairs = zip(targets, values, strict=True)
                return [_create_assignment(node, target, value) for target, value in pairs]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        annotations = [it for it in node.body if isinstance(it, ast.AnnAssign)]
        vars(node)["annotated_names"] = {ast.unparse(it.target) for it in annotations}
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and _create_assignment(node, node.target, self.visit(node.value))

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef


def is_literal(node: ast.expr) -> bool:
    """Return whether `node` is a constant, or a tuple of literals."""
    if isinstance(node, ast.Tuple):
        return all(map(is_literal, node.elts))
    return isinstance(node, ast.Constant)


def _create_assignment(original: ast.stmt, target: ast.expr, value: ast.expr) -> ast.stmt:
    assignment = ast.Assign([target], value, lineno=original.lineno)
    set_origin(assignment, vars(original).get("origin"))
    return assignment
