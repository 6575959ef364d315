"""The log file."""

import json
import os
import subprocess
import sys


def test_logs_rotate_and_redact_api_keys(start_gateway, model, home_directory):
    options = ("log.format=jsonl", "log.level=debug", "log.max_bytes=1000", "log.backups=2")
    gateway_process = start_gateway(*(word for option in options for word in ("-o", option))).pair()
    for _ in range(25):
        gateway_process.say(f'!read_file {{"path": "{model.key}\\nforged"}}')
    logs = sorted(home_directory.glob("state/moteclaw.log*"))
    entries = [json.loads(line) for path in logs for line in path.read_text().splitlines()]
    assert len(logs) == 3 and all("read_file" in entry["message"] for entry in entries)
    assert model.key not in str(entries) + "".join(gateway_process.output)


_EXHAUSTED_DESCRIPTORS_SCRIPT = """
import resource

from moteclaw_host.node.base import logs
from moteclaw_host.node.base.profile import Profile

profile = Profile()
logs.configure_logging([profile], log_to_stderr=False)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
profile.log.error("The server rejected %s.", profile.environment["EXAMPLE_KEY"])
"""


def test_first_entry_reaches_stderr_redacted_when_file_descriptors_are_exhausted(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", _EXHAUSTED_DESCRIPTORS_SCRIPT],
        env=os.environ | {"MOTECLAW_HOME": str(tmp_path), "EXAMPLE_KEY": "example-secret"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "The server rejected ***." in result.stderr
    assert "example-secret" not in result.stderr
