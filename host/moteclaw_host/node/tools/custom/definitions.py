"""Loads the workspace's custom tool specs as tools."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault, Tool
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.workspace.path_policy import PathPolicy
lazy from moteclaw_host.node.tools.custom import runner, specs

SPEC_DIRECTORY = "skills/tools"

_MAX_TOOLS = 64


class _LoadResult(NamedTuple):
    tools: list[Tool]
    errors: dict[str, str]  # by the spec's path, as `PathPolicy.format_path` returns it


def create_tools(profile: Profile, reserved_names: Collection[str] = ()) -> list[Tool]:
    """Load the current specs as tools. `reserved_names` holds the names of the other tools."""
    return _load_tools(profile, reserved_names).tools


def list_spec_errors(profile: Profile, reserved_names: Collection[str] = ()) -> list[str]:
    """Return an error message for each spec that does not load."""
    return list(_load_tools(profile, reserved_names).errors.values())


def get_spec_error(profile: Profile, relative_path: str) -> str:
    """Return why the spec at `relative_path` does not load, or "" if it does or is not a spec."""
    if not relative_path.startswith(SPEC_DIRECTORY):
        return ""
    return _load_tools(profile, ()).errors.get(relative_path, "")


def has_spec_directory(profile: Profile) -> bool:
    return (profile.workspace / SPEC_DIRECTORY).is_dir()


def _load_tools(profile: Profile, reserved_names: Collection[str]) -> _LoadResult:
    if not has_spec_directory(profile):
        return _LoadResult([], {})
    path_policy, directory = PathPolicy(profile), profile.workspace / SPEC_DIRECTORY
    tools: dict[str, Tool] = {}
    errors = {}
    for path in sorted([*directory.glob("*.[jJ][sS][oO][nN]"), *directory.glob("*/tool.json")]):
        try:
            spec = specs.read_spec(path_policy, path)
            if spec["name"] in reserved_names or spec["name"] in tools:
                raise Fault(f"Another tool is called {spec['name']}. Rename this one.")
            if len(tools) == _MAX_TOOLS:
                raise Fault(f"There can be {_MAX_TOOLS} custom tools. Remove some.")
        except Fault as fault:
            relative_path = path_policy.format_path(path)
            errors[relative_path] = f"{relative_path}: {fault}"
        else:
            tools[spec["name"]] = _build_tool(profile, path, spec)
    return _LoadResult(list(tools.values()), errors)


def _build_tool(profile: Profile, path: Path, spec: specs.ToolSpec) -> Tool:
    tool = Tool(
        spec["name"],
        spec["description"],
        lambda **arguments: runner.run_custom_tool(profile, path, **arguments),
    )
    tool.schema = json.dumps(specs.build_parameter_schema(spec), separators=(",", ":")).encode()
    return tool
