"""The fleet demo."""

import os
import signal
import subprocess

from support.fleet_server import FleetServerProcess
from support.node import MOTECLAW
from support.polling import wait_until


def test_fleet_demo_runs_and_removes_its_files(home_directory):
    class Demo(FleetServerProcess):
        subcommand = ("fleet", "demo", "--boards", "3")

    demo = Demo((), {"MOTECLAW_TELEGRAM_TOKEN": "not even read"})
    try:
        demo.pair()
        wait_until(lambda: sum(bool(node["devices"]) for node in demo.get_nodes().values()) == 3)
        assert "oxygen" in demo.say("How is pond_1?")
        demo_home = "".join(demo.output).partition("MOTECLAW_HOME=")[2].split()[0]
        command = [MOTECLAW, "fleet", "send", "greenhouse_1", "/set fan on"]
        variables = os.environ | {"MOTECLAW_HOME": demo_home}
        assert b"fan: on" in subprocess.check_output(command, env=variables)
    finally:
        assert demo.stop(signal.SIGINT) == 0
    assert "Traceback" not in "".join(demo.output)
    assert not os.path.exists(demo_home) and not list(home_directory.iterdir())
