"""A local demo fleet: Mosquitto, virtual boards with simulated plants, and a node profile."""

import contextlib
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from moteclaw_host.fleet.broker import Broker
from moteclaw_host.node import config_editor
from moteclaw_host.node.base import config
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.hardware import MQTT_PORT_PREFIX
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.workspace import tasks
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.sim.plants import PLANTS, Plant
from moteclaw_host.sim.plants.greenhouse import Greenhouse
from moteclaw_host.sim.scripted import Reply, ScriptedModel, ToolCall
from moteclaw_host.sim.scripted.script import Exchange
from moteclaw_host.sim.wiring import PlantWiring
from moteclaw_host.usb import rules as rule_files
from moteclaw_host.usb.link import Link

SPEED_FACTOR = 40  # simulated seconds per real second

_PLANT_KINDS = ("greenhouse", "greenhouse", "pond", "greenhouse", "datacenter", "greenhouse")
_INJECTED_FAULTS = {3: "dead:tank@1h+3h"}  # by board index
_PROVIDER_SETTINGS = ("provider", "model", "api_key", "base_url", "ca_file")
_STEP_S = 0.25
_MIN_DURATIONS = {"every_s": 2, "stuck_s": 120, "max_on_s": 30, "max_daily_s": 7200}


@contextlib.contextmanager
def run_fleet(
    board_count: int,
    port: int,
    model_settings: config.SettingValues | None,
    print_line: Callable[[str], object],
) -> Iterator[Profile]:
    """Start the fleet in a temporary home directory, and yield the node's profile.

    `model_settings` selects the node's model. If it is None, a scripted model is used.
    """
    kinds = [_PLANT_KINDS[index % len(_PLANT_KINDS)] for index in range(board_count)]
    names = [f"{kind}_{kinds[: index + 1].count(kind)}" for index, kind in enumerate(kinds)]
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="moteclaw-demo-"))
        for name in [name for name in os.environ if name.startswith("MOTECLAW_")]:
            del os.environ[name]  # isolate the demo from the user's chats and boards
        os.environ["MOTECLAW_HOME"] = home
        broker = stack.enter_context(Broker(names))
        print_line(
            f"Mosquitto is on {broker.url}. The plants run at {SPEED_FACTOR} times real time."
        )
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            _start_board(stack, broker.get_settings(name), _create_plant(kind, index))
            print_line(f"{name} is running.")
        if model_settings:
            account = {
                key: model_settings[key] for key in _PROVIDER_SETTINGS if model_settings[key]
            }
        else:
            account = stack.enter_context(ScriptedModel(_generate_reply)).get_settings()
            print_line("The node's model is SCRIPTED. --my-model uses yours.")
        node_settings = {
            "fleet.enabled": True,
            "fleet.token": secrets.token_hex(16),
            "fleet.silent_s": 15,
        }
        node_settings |= {"gateway.port": port, "log.level": "warning"}
        node_settings["boards"] = [f"{name}={MQTT_PORT_PREFIX}{name}" for name in names]
        config_editor.update_settings(
            config.DEFAULT_PROFILE, account | broker.get_settings() | node_settings
        )
        print_line(f"In another terminal: MOTECLAW_HOME={home} moteclaw fleet list")
        profile, reminder = (
            Profile(),
            jobs.build_message_actions("Time to walk the greenhouses.", True),
        )
        jobs.add_job(profile, {"name": "round", "every_s": 300, "then": reminder})
        tasks.add_task(profile, "Check on greenhouse_1", 60)
        yield profile


def _create_plant(kind: str, index: int) -> Plant:
    """Create a plant whose start hour varies with `index`. A greenhouse will soon need water."""
    plant = PLANTS[kind](seed=index, start_hour=9 + index % 5)
    plant.step(60)
    if isinstance(plant, Greenhouse):
        plant.wetting_per_s, plant.pump_l_per_min = 0.04, 0.3  # slow enough to watch
        plant.state |= {
            "soil": 37 + 2 * index % 9,
            "temp": 25 - index % 5,
            "tank": 90 - 7 * index % 40,
        }
    if index in _INJECTED_FAULTS:
        plant.inject_fault(_INJECTED_FAULTS[index])
    return plant


class _AcceleratedClock(Clock):
    """A plant clock that runs `SPEED_FACTOR` times as fast as its board. MQTT needs real time."""

    def __init__(self) -> None:
        super().__init__()
        self.stopped = threading.Event()
        self.step_callback: Callable[[], object] = lambda: None

    @property
    def elapsed_ms(self) -> int:
        return super().elapsed_ms * SPEED_FACTOR

    def schedule_event(self, ms: int, action: Callable[[], object] = lambda: None) -> None:
        self.step_callback = action

    def run_steps(self) -> None:
        while not self.stopped.wait(_STEP_S):
            self.step_callback()


def _start_board(stack: contextlib.ExitStack, account: dict[str, Any], plant: Plant) -> None:
    settings = build_isolated_settings(account | {"mqtt.role": "owner", "mqtt.every_s": 2})
    board, clock = stack.enter_context(VirtualBoard("esp32", settings)), _AcceleratedClock()
    document = PlantWiring(plant, board, clock).rules
    for record in (*document["devices"], *document["rules"]):
        for key in [key for key in record if key.endswith("_s")]:
            record[key] = max(record[key] // SPEED_FACTOR, _MIN_DURATIONS.get(key, 1))
    clock_thread = threading.Thread(target=clock.run_steps, daemon=True)
    clock_thread.start()
    stack.callback(clock_thread.join)
    stack.callback(clock.stopped.set)
    with Link(board.port) as link:
        board.start()
        rule_files.push_rules(link, document)


def _generate_reply(exchange: Exchange) -> Reply:
    """Return the scripted model's reply. It can read a board or set an output."""
    prompt = exchange.turn[0].text.lower()
    board = {"board": match[0]} if (match := re.search(r"[a-z]+_\d+", prompt)) else {}
    if exchange.results:
        heading = f"On {board['board']}:\n" if board else ""
        return Reply(heading + exchange.results[-1], chunk_size=40, event_interval_s=0.02)
    output = re.search(r"\b(pump|fan|heater|aerator|cooling)\b", prompt)
    if output and (value := re.search(r"\b(on|off|auto)\b", prompt)) and prompt[0] != "[":
        return Reply(calls=[ToolCall("set_device", board | {"name": output[0], "value": value[0]})])
    if board:
        return Reply(calls=[ToolCall("read_devices", board)])
    return Reply(
        "I am a scripted model, and answer two prompts: "
        "“How is greenhouse_1?” and “Turn on the fan of greenhouse_1”."
    )
