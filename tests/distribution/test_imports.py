"""The libraries that the package imports are declared as its dependencies."""

import ast
import functools
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CORE, HOST = Path("firmware/moteclaw"), Path("host/moteclaw_host")


@functools.cache
def find_imports(path):
    """Return the modules that a file imports, by statement or by name."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names):
                modules.update(alias.name for alias in names)
            case ast.ImportFrom(str(module), names):
                modules.update(f"{module}.{alias.name}" for alias in names)
            case ast.Call(ast.Name("__import__"), [ast.Constant(str(module)), *_]):
                modules.add(module)
    return modules


def test_imported_libraries_are_declared_dependencies():
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [line for extra in extras.keys() - {"dev"} for line in extras[extra]]
    declared = {
        canonicalize_name(Requirement(requirement).name)
        for requirement in project["dependencies"] + lines
    }
    paths = {*HOST.rglob("*.py"), *CORE.rglob("*cpython.py")} - set(HOST.glob("sim/guest/*"))
    used = {module.partition(".")[0] for path in paths for module in find_imports(path)}
    installed = packages_distributions()
    for name in used & installed.keys() - sys.stdlib_module_names - {CORE.name, HOST.name}:
        assert declared & set(map(canonicalize_name, installed[name])), name
