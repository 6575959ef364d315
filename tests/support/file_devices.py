"""File-backed devices on a node's local board."""

import json

import pytest

HOT_RULE = {"name": "hot", "when": "temp > 30", "then": ["fan on", "notify It is {temp}"]}
HOT_NOTICE_RULE = HOT_RULE | {"then": ["notify It is {temp}"]}  # needs no approval


@pytest.fixture
def device_directory(home_directory, tmp_path):
    """Declare a file-backed thermometer and fan on the node, and return their directory."""
    (tmp_path / "temp").write_text("21"), (tmp_path / "fan").write_text("0")
    temp = {"name": "temp", "kind": "file", "path": str(tmp_path / "temp"), "every_s": 2}
    fan = {"name": "fan", "kind": "switch", "path": str(tmp_path / "fan"), "max_on_s": 60}
    (home_directory / "hardware.json").write_text(
        json.dumps({"devices": [temp, fan | {"rest_s": 1}]})
    )
    return tmp_path
