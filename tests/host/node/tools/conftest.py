"""Fixtures for the tools' tests."""

import pytest

from support.tool_harness import ToolHarness, requires_bubblewrap


@pytest.fixture
def harness():
    return ToolHarness()


@pytest.fixture(params=["off", pytest.param("required", marks=requires_bubblewrap)])
def sandbox_settings(request):
    return {"exec.sandbox": request.param}
