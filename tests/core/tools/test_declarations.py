"""Each built-in tool's schema against its function's signature, which mypy cannot compare."""

import importlib
import inspect
import json
import pkgutil
import sys
from unittest import mock

import pytest

import moteclaw.tools

BOARD_ONLY_MODULES = ("machine", "network", "moteclaw.runtime.micro")
TOOL_SETS = [module.name for module in pkgutil.iter_modules(moteclaw.tools.__path__)]


@pytest.mark.parametrize("tool_set", TOOL_SETS)
def test_schema_parameters_bind_to_function_signature(tool_set):
    create_tools = importlib.import_module(f"moteclaw.tools.{tool_set}").tools
    with mock.patch.dict(sys.modules, {name: mock.Mock() for name in BOARD_ONLY_MODULES}):
        tools = create_tools(*[mock.Mock() for _ in inspect.signature(create_tools).parameters])
    assert tools
    for tool in tools:
        schema, signature = json.loads(tool.schema), inspect.signature(tool.run)
        implicit_names = ["request"] if tool.takes_request else []
        for names in (schema.get("required", []), schema["properties"]):
            try:
                signature.bind(**dict.fromkeys([*implicit_names, *names]))
            except TypeError as error:
                pytest.fail(f"{tool.name}{signature} does not accept {list(names)}: {error}")
