"""Records a virtual board's files and serial traffic, with the moteclaw on the import path."""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import serial

from formats.support import write_file
from moteclaw import Fault
from moteclaw_host.sim.mote import Mote, build_isolated_settings
from moteclaw_host.sim.scripted import Reply, ScriptedModel, ToolCall
from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
from moteclaw_host.usb import deploy, rules

DOOR_PIN, PUMP_PIN, LAMP_PIN, VALVE_PIN, SOIL_PIN = 14, 26, 27, 25, 35
OWNER_ID, READER_ID = 7, 8
NOTE = "Café basil: 200 ml"
RULES = {
    "version": 1,
    "devices": [
        {"name": "door", "kind": "button", "pin": DOOR_PIN},
        {"name": "pump", "kind": "switch", "pin": PUMP_PIN, "max_daily_s": 600, "max_on_s": 60},
        {"name": "lamp", "kind": "switch", "pin": LAMP_PIN},
        {"name": "valve", "kind": "switch", "pin": VALVE_PIN, "ask": True},
        {"name": "soil", "kind": "analog", "pin": SOIL_PIN, "unit": "%", "every_s": 600},
    ],
    "rules": [
        {"name": "entry", "when": "door", "then": ["alert Door open"], "cooldown_s": 86_400},
        {"name": "flush", "when": "door", "then": ["pump on"]},
    ],
    "jobs": [
        {"name": "morning", "cron": "30 8 * * *", "then": ["notify Good morning"]},
        {"name": "reminder", "every_s": 14_400, "then": ["notify Check the tank"]},
    ],
}
SETTINGS = {"timezone": "UTC", "wifi": {"ssid": "shed", "password": "sample-password"}}


@contextlib.contextmanager
def create_board(files=None, **options):
    """Yield `(mote, bot)`: an ESP32 in virtual time, and its Telegram server."""
    with ScriptedModel() as model, FakeTelegramServer(model.authority) as bot:
        settings = build_isolated_settings(SETTINGS | model.get_settings() | bot.get_settings())
        with Mote("esp32", settings, files=files, **options) as mote:
            mote.board.radio.loopback_only = True
            mote.model = model
            mote.attach_server(model)
            mote.attach_server(bot)
            mote.set_input(DOOR_PIN, 0)
            yield mote, bot


def list_flash_files(board):
    filesystem = board.flash._mount_file_system()
    return sorted(
        f"{directory}/{name}".lstrip("/")
        for directory, _, names in filesystem.walk("/")
        for name in names
    )


def record_files(output_directory):
    with create_board() as (mote, bot):
        mote.advance(10)
        bot.write(OWNER_ID, mote.say("/pair").split()[-1])
        mote.advance(60)
        mote.say(f"/allow {READER_ID}")
        mote.drop_wifi()  # or Telegram would be polled for a simulated hour
        # The first hour has no button, whose polling makes virtual time slow.
        mote.load_rules({"devices": RULES["devices"][1:], "jobs": RULES["jobs"]})
        mote.call("memory", action="store", name="basil", text=NOTE)
        mote.say("/set pump on for 45s")
        mote.advance(hours=1.1)
        mote.load_rules(RULES)
        mote.set_input(DOOR_PIN, 1)
        mote.say("/set lamp on")
        mote.say("/set valve off for 5h")
        mote.advance(70)  # exceeds max_on_s
        mote.request("node", step="attach", name="shed")
        mote.request("maintenance")
        mote.advance(5)
        for name in list_flash_files(mote.board):
            if (deploy.is_user_data(name) and name != "boot.py") or name == "boot.json":
                write_file(output_directory / name, mote.board.flash.read(name))


def queue_model_replies(model):
    """Queue the replies for the `check` request and the prompt in `send_requests`."""
    model.play("OK", Reply(calls=[ToolCall("set_device", {"name": "lamp", "value": "on"})]), "Done")


def send_requests(mote):
    mote.request("status")
    mote.request("check")
    mote.request("settings")
    mote.load_rules(RULES)
    rules.pull_rules(mote.link)
    mote.call("memory", action="store", name="basil", text=NOTE * 8)  # spans two frames
    mote.call("memory", action="recall", name="basil")
    mote.say("Turn the lamp on")
    mote.drop_wifi()  # or an approval would wait for the end of a Telegram poll
    mote.readings()
    mote.request("node", step="survey")
    mote.request("node", step="tool", index=0)
    mote.request("node", step="rule", name="rule entry")
    rule = {"name": "dark", "when": "not door", "then": ["notify Door closed"]}
    mote.request("node", step="install", record=rule)
    action = {"step": "act", "tool": "set_device", "read_only": False, "unattended": False}
    action |= {"may_schedule": True, "sender": ""}
    mote.request("node", **action, arguments={"name": "pump", "value": "on", "for_s": 5})
    action["arguments"] = {"name": "valve", "value": "on"}
    with contextlib.suppress(Fault):
        mote.request("node", **action, never_ask=True)
    mote.answer_question = lambda question: True
    mote.request("node", **action)
    mote.request("node", step="attach", name="shed")
    mote.request("node", step="visit", name="shed", time=int(mote.clock.time()), taken=None)
    mote.request("node", step="detach")
    mote.request("logs")
    mote.request("restart")
    mote.advance(5)
    mote.request("maintenance", patience_s=30)
    mote.advance(5)


def record_serial_traffic(output_directory):
    sent, received = bytearray(), bytearray()
    write, read = serial.Serial.write, serial.Serial.read

    def capture_write(port, data):
        if not sent.endswith(data):  # a retransmission
            sent.extend(data)
        return write(port, data)

    def capture_read(port, size=1):
        received.extend(data := read(port, size))
        return data

    with (
        mock.patch.multiple(serial.Serial, write=capture_write, read=capture_read),
        create_board() as (mote, _),
    ):
        mote.advance(10)
        queue_model_replies(mote.model)
        send_requests(mote)
    # The simulator inserts lines that start with NUL, to synchronise with the board's output.
    lines = [line for line in received.splitlines(keepends=True) if b"\0" not in line]
    write_file(output_directory / "host_to_board.txt", bytes(sent))
    write_file(output_directory / "board_to_host.txt", b"".join(lines))


if __name__ == "__main__":
    record_files(Path(sys.argv[1], "board"))
    record_serial_traffic(Path(sys.argv[1], "serial"))
