"""Safe states and output limits apply on every code path, across restarts and to the model."""

import json
import random

import pytest

from moteclaw_host.sim.scripted import Reply, ToolCall
from moteclaw_host.usb import rules
from support.faults import call_catching_fault
from support.irrigation import AERATOR, DRY, OFF, ON, PUMP, SOIL, WATER, WET
from support.polling import wait_until


@pytest.fixture
def irrigation_board(mote):
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, PUMP, AERATOR], "rules": [WATER]})
    return mote


def test_safe_states_are_applied_first_at_boot_without_glitch(make_mote):
    crash = b"import os\ndef setup(board):\n if 'rules.jsonl' in os.listdir(): board.console = 0"
    mote = make_mote(files={"user/broken.py": crash})
    servo = {"name": "vent", "kind": "servo", "pin": 13, "safe": "90"}
    fan = {"name": "fan", "kind": "pwm", "pin": 14, "active_low": True}
    mote.load_rules({"devices": [PUMP, AERATOR, servo, fan]})
    mote.cut_power(for_s=1)
    mote.advance(30)
    assert "safe_mode" in mote.request("status")
    for pin in (26, 27, 14):
        assert set(mote.pin(pin).levels) == {1, None} and mote.pin(pin).level == 1
    assert mote.pin(13).pulse_us == pytest.approx(1500, abs=15)
    assert "Safe mode" in call_catching_fault(mote.say, "/set pump on")


@pytest.mark.parametrize("stop", ["Ctrl-C", "Ctrl-C twice", "deploy"])
def test_ctrl_c_and_deploy_put_outputs_in_safe_state(boot_board, run_cli, stop):
    board, link = boot_board()
    fan = {"name": "fan", "kind": "pwm", "pin": 14}
    rules.push_rules(link, {"devices": [PUMP, AERATOR, fan]})
    for command in ("pump on", "aerator off", "fan 50"):
        link.say("/set " + command)
    assert board.gpio.get_output_levels() == {"26": ON, "27": 0, "14": 0.5}
    seen = len(board.gpio.probes[26].levels)
    if stop == "deploy":
        link.__exit__()
        assert run_cli("deploy", "--port", board.port).returncode == 0
        wait_until(lambda: board.boot_count == 3 and len(board.gpio.get_output_levels()) == 3)
    else:
        link._serial.write(b"\x03\x03" if "twice" in stop else b"\x03")
        assert link.program_stopped.wait(30)
    assert board.gpio.get_output_levels() == {"26": OFF, "27": 1, "14": 0}
    after = board.gpio.probes[26].levels[seen:]
    assert after[0] == OFF and ON not in after


def test_repeated_max_on_s_trips_lock_out_until_reset_or_cleared(irrigation_board):
    irrigation_board.set_input(34, DRY)
    irrigation_board.advance(minutes=20)
    assert irrigation_board.pin(26).stretches(ON) == [120] * 4
    assert irrigation_board.pin(26).stretches(OFF)[1:4] == [60] * 3
    assert sum("try again in 1 min" in notice for notice in irrigation_board.notices) == 3
    assert irrigation_board.notices[-1].startswith("ALERT: pump reached its limit of 2 min")
    irrigation_board.cut_power(for_s=5)
    irrigation_board.advance(minutes=20)
    assert "locked out" in call_catching_fault(irrigation_board.say, "/set pump on")
    assert len(irrigation_board.pin(26).stretches(ON)) == 4
    assert "pump: on" in irrigation_board.say("/reset pump")
    irrigation_board.advance(minutes=20)
    irrigation_board.set_input(34, WET)
    irrigation_board.advance(5)
    assert "no longer locked out" in irrigation_board.notices[-1]
    assert "pump: on" in irrigation_board.say("/set pump on")


def apply_spikes(mote, count, interval_s, spike_s):
    for _ in range(count):
        mote.set_input(34, DRY)
        mote.advance(interval_s - spike_s)
        mote.set_input(34, WET)
        mote.advance(spike_s)


@pytest.mark.parametrize("rule", [WATER, {"name": "dry", "when": "soil < 30", "then": ["pump on"]}])
def test_noise_that_ends_every_run_causes_lockout(mote, rule):
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [rule]})
    apply_spikes(mote, 14, 110, 1)
    durations = mote.pin(26).stretches(ON)
    assert max(durations) < 120 and sum(durations) == pytest.approx(4 * 120, abs=1)
    assert "locked out" in mote.notices[-1] and mote.pin(26).level == OFF


def test_runs_that_really_end_are_not_added_up(irrigation_board):
    apply_spikes(irrigation_board, 12, 110, 4)
    assert len(irrigation_board.pin(26).stretches(ON)) == 12
    assert not any("limit" in notice for notice in irrigation_board.notices)


def test_noise_does_not_shorten_a_manual_run(irrigation_board):
    apply_spikes(irrigation_board, 1, 100, 1)
    irrigation_board.advance(70)
    irrigation_board.say("/set pump on")
    irrigation_board.advance(130)
    assert irrigation_board.pin(26).stretches(ON)[-1] == 120


def test_gpio_tools_and_user_code_cannot_drive_device_pin(make_mote):
    code = b"def setup(b): b.dispatcher.commands['raw'] = '', lambda _: b.pins.write(26, 0)"
    mote = make_mote(files={"user/raw.py": code})
    mote.load_rules({"devices": [PUMP, SOIL]})
    for command in ("/pin 26 low", "/pin 26 pwm 9", "/raw", "/pin 34", "/devices scan 26 4"):
        assert "belongs to the device" in call_catching_fault(mote.say, command)
    duplicate_device = {"action": "add", "name": "twin", "kind": "switch", "pin": 26}
    assert "taken by device pump" in call_catching_fault(mote.call, "device", **duplicate_device)
    assert mote.say("/pin 26") == "Pin 26 is 1." and mote.pin(26).levels == [OFF]
    narrowed = call_catching_fault(mote.request, "settings", changes={"pins.allow": [4]})
    assert "would take pin" in narrowed


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_never_exceed_limits(mote, seed):
    chance = random.Random(seed)
    pump = PUMP | {"max_on_s": 30, "rest_s": 20, "max_daily_s": 300}
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, pump], "rules": [WATER]})
    moves = [
        lambda: mote.say("/set pump on"),
        lambda: mote.say("/set pump on for 10m"),
        lambda: mote.say("/set pump off"),
        lambda: mote.say("/set pump auto"),
        lambda: mote.say("/reset pump"),
        lambda: mote.call("set_device", name="pump", value="on"),
        lambda: mote.call("device", action="add", name="pump", rest_s=20),
        lambda: mote.load_rules({"devices": [SOIL, pump], "rules": [WATER]}),
        lambda: mote.set_input(34, chance.choice((DRY, DRY, WET))),
        lambda: mote.cut_power(for_s=0.1),
        lambda: mote.say(f"/time 2026-06-{chance.randint(1, 28):02} 12:00"),
    ]
    for _ in range(120):
        call_catching_fault(chance.choice(moves))
        mote.advance(chance.choice((0.1, 3, 12, 25, 45)))
    changes = mote.pin(26).changes
    starts = [at for at, level in changes if level == ON]
    runs = mote.pin(26).stretches(ON)
    assert max(runs) <= 30 and 100 < sum(runs) <= 300.001
    assert all(b - a - run >= 19.999 for a, b, run in zip(starts, starts[1:], runs, strict=False))


def test_max_daily_s_is_available_again_after_24_hours(mote):
    lamp = {"name": "lamp", "kind": "switch", "pin": 4, "max_daily_s": 3600}
    mote.load_rules(
        {"devices": [lamp], "jobs": [{"name": "j", "cron": "0 9 * * *", "then": ["lamp on"]}]}
    )
    mote.advance(hours=3)
    assert "daily total of 1 h" in call_catching_fault(mote.say, "/set lamp on")
    mote.advance(hours=24)
    assert mote.pin(4).stretches(1) == pytest.approx([3600] * 2, abs=1)


def test_max_off_s_returns_output_to_safe_state(irrigation_board):
    irrigation_board.say("/set aerator off")
    irrigation_board.advance(hours=1)
    assert (
        irrigation_board.pin(27).stretches(0) == [1800]
        and "is now on" in irrigation_board.notices[-1]
    )


@pytest.mark.parametrize(
    "tool, change",
    [
        ("device", {"name": "pump", "max_on_s": 121}),
        ("device", {"name": "pump", "max_on_s": 0}),
        ("device", {"name": "pump", "rest_s": 1}),
        ("device", {"name": "pump", "max_on_s": 60, "active_low": False}),
        ("device", {"name": "pump", "kind": "pwm", "pin": 26}),
        ("device", {"name": "aerator", "action": "remove"}),
        ("device", {"name": "soil", "scale": [[1000, 0], [900, 100]]}),
        ("rule", WATER | {"until": "soil > 99"}),
        ("rule", {"name": "water", "action": "pause"}),
        ("rule", {"name": "water", "action": "remove"}),
    ],
)
def test_edit_that_weakens_limited_output_requires_approval(irrigation_board, tool, change):
    before, change = rules.pull_rules(irrigation_board.link), {"action": "add"} | change
    start = irrigation_board.now
    # nobody answers
    assert "owner's approval" in call_catching_fault(irrigation_board.call, tool, **change)
    assert irrigation_board.now - start == pytest.approx(60, abs=1)
    assert "owner's approval" in call_catching_fault(irrigation_board.call, tool, False, **change)
    assert (
        rules.pull_rules(irrigation_board.link) == before
        and "safety of" in irrigation_board.questions[0]
    )
    irrigation_board.call(tool, True, **change)
    assert rules.pull_rules(irrigation_board.link) != before


def test_stricter_limit_needs_no_approval_and_keeps_output_state(irrigation_board):
    irrigation_board.say("/set pump on")
    irrigation_board.advance(50)
    for change in ({"max_on_s": 60}, {"max_daily_s": 600}, {"rest_s": 90}, {"ask": True}):
        irrigation_board.call("device", action="add", name="pump", **change)
    irrigation_board.advance(60)
    assert irrigation_board.questions == [] and irrigation_board.pin(26).stretches(ON) == [60]


def test_ask_requires_approval_for_model_commands_and_rules(irrigation_board):
    irrigation_board.call("device", action="add", name="pump", ask=True)
    irrigation_board.model.play(
        Reply(calls=[ToolCall("set_device", {"name": "pump", "value": "on"})]), "No"
    )
    irrigation_board.say("Water now")
    assert irrigation_board.model.exchanges[-1].results == [
        "Error: The owner did not approve this."
    ]
    job = {"action": "add", "name": "sly", "in_s": 1, "then": ["set pump on"]}
    assert "approval" in call_catching_fault(irrigation_board.call, "job", False, **job)
    assert ON not in irrigation_board.pin(26).levels
    assert "pump: on" in irrigation_board.call(
        "set_device", True, name="pump", value="on", for_s=10
    )
    asked = len(irrigation_board.questions)
    assert "pump: off" in irrigation_board.call("set_device", name="pump", value="off")
    assert len(irrigation_board.questions) == asked


def test_full_flash_keeps_limited_output_safe_and_alerts_owner(make_mote):
    full_flash_module = b"""
import builtins
real = open
def full(path, mode="r"):
    if path.startswith("state") and "w" in mode:
        raise OSError(28)
    return real(path, mode)
builtins.open = full
"""
    mote = make_mote(files={"boot.py": full_flash_module})
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
    mote.advance(60)
    assert ON not in mote.pin(26).levels
    assert sum("flash is full" in notice for notice in mote.notices) == 1


def test_corrupt_files_are_preserved_and_outputs_stay_safe(irrigation_board):
    irrigation_board.say("/set pump on")
    irrigation_board.cut_power()
    irrigation_board.board.flash.write("state.jsonl", b'{"version":1}\n{"na')
    irrigation_board.restore_power()
    irrigation_board.advance(2)
    assert (
        "resting" in irrigation_board.say("/read pump")
        and "state.jsonl.kept" in irrigation_board.notices[-1]
    )

    document = rules.pull_rules(irrigation_board.link)
    irrigation_board.cut_power()
    lines = irrigation_board.board.flash.read("rules.jsonl").splitlines(keepends=True)
    irrigation_board.board.flash.write("rules.jsonl", half := b"".join(lines[:2]))
    irrigation_board.restore_power()
    assert "rules.jsonl is damaged" in irrigation_board.request("status")["safe_mode"]
    assert (irrigation_board.pin(26).level, irrigation_board.pin(27).level) == (OFF, 1)
    irrigation_board.load_rules(document)
    irrigation_board.advance(5)
    assert rules.pull_rules(
        irrigation_board.link
    ) == document and "safe_mode" not in irrigation_board.request("status")
    assert irrigation_board.board.flash.read("rules.jsonl.kept") == half


def test_power_failure_at_any_write_keeps_confirmed_edits(mote):
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, PUMP]})
    flash, steps = mote.board.flash, 0
    files = [name for name in ("rules.jsonl", "notes.jsonl", "state.jsonl", "notices.jsonl")]
    changes = {
        "/rules": lambda n: mote.call(
            "rule", action="add", name="r", when=f"soil < {n}", then="notify x"
        ),
        "notes": lambda n: mote.call("memory", action="store", name="n", text=f"note {n}."),
    }
    shown = {
        "/rules": lambda n: f"below {n} %" in mote.say("/rules r"),
        "notes": lambda n: f"note {n}." in mote.call("memory", action="recall"),
    }
    for change_name, change in changes.items():
        change(kept := 0.5)
        for write in range(1, 200):
            flash.cut_at_write = flash.write_count + write
            confirmed = "power failed" not in call_catching_fault(change, write / 100)
            flash.cut_at_write = None
            mote.cut_power(for_s=0)
            assert "safe_mode" not in mote.request("status")
            assert shown[change_name](write / 100) or (not confirmed and shown[change_name](kept))
            kept, steps = write / 100 if shown[change_name](write / 100) else kept, steps + 1
            if confirmed:
                break
    assert 10 < steps < 398 and not any(flash.read(name + ".kept") for name in files)


def test_power_failure_during_activation_never_loses_active_time(mote):
    mote.load_rules({"devices": [PUMP | {"max_on_s": 5, "rest_s": 30}]})
    flash = mote.board.flash
    for write in range(1, 100):
        mote.advance(700)
        flash.cut_at_write = flash.write_count + write
        runs = len(mote.pin(26).stretches(ON))
        confirmed = "power failed" not in call_catching_fault(mote.say, "/set pump on")
        flash.cut_at_write = None
        mote.cut_power(for_s=0)
        assert len(mote.pin(26).stretches(ON)) == runs + confirmed
        if confirmed:
            break
    assert write > 3 and "resting" in call_catching_fault(mote.say, "/set pump on")


def test_flash_write_count_is_bounded(irrigation_board):
    before = irrigation_board.board.flash.write_count
    irrigation_board.advance(hours=1)
    idle_hour, before = (
        irrigation_board.board.flash.write_count - before,
        irrigation_board.board.flash.write_count,
    )
    irrigation_board.advance(minutes=59)
    assert irrigation_board.board.flash.write_count == before and idle_hour
    assert (
        json.loads(irrigation_board.board.flash.read("hours.log").splitlines()[0])[2]["pump"] == 0
    )


def test_driver_exception_does_not_disable_other_output_limits(make_mote):
    code = b"""
from moteclaw.reflex.kind import Kind
class Broken(Kind):
    highest = 1
    def write(self, value): raise OSError(19)
KINDS = {"broken": Broken}
"""
    mote = make_mote(files={"user/broken.py": code})
    blink = {"name": "blink", "every_s": 30, "then": ["bell on for 5s"]}
    mote.load_rules({"devices": [{"name": "bell", "kind": "broken"}, PUMP], "jobs": [blink]})
    mote.say("/set pump on")
    mote.advance(minutes=2, seconds=1)
    assert mote.pin(26).stretches(ON) == [120]
    assert sum(notice.startswith("ALERT: bell could not be set") for notice in mote.notices) == 1


def test_engine_recovers_from_temporary_heap_exhaustion(make_mote):
    code = b"""
import time
def setup(board):
    def exhaust_heap(_):
        engine, started_at = board.dispatcher.engine, time.ticks_ms()
        class FailingLog:
            def __len__(self):
                return 0
            def append(self, event):
                if time.ticks_diff(time.ticks_ms(), started_at) > 20_000:
                    engine.events = []
                raise MemoryError
        engine.events = FailingLog()
    board.dispatcher.commands["exhaust"] = "", exhaust_heap
"""
    mote = make_mote(files={"user/exhaust.py": code})
    mote.load_rules({"devices": [AERATOR, PUMP, {"name": "valve", "kind": "switch", "pin": 4}]})
    for command in ("/set aerator off for 5s", "/set pump on", "/set valve on", "/exhaust"):
        mote.say(command)
    mote.advance(minutes=10)
    assert sum(mote.pin(26).stretches(ON)) < 130 and mote.pin(4).level == 1
    assert any("MemoryError" in notice for notice in mote.notices)


def test_overlapping_timed_actions_cause_lockout(mote):
    mote.set_input(34, DRY)
    doses = {"name": "doses", "when": "soil < 30", "then": ["pump on for 60s"], "repeat_s": 30}
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [doses]})
    mote.advance(minutes=30)
    assert mote.pin(26).stretches(ON) == [120] * 4 and "locked out" in mote.notices[-1]


def test_approved_command_does_not_override_later_interlock(mote):
    full = {"name": "full", "when": "soil > 60", "then": ["pump off"]}
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, PUMP | {"ask": True}], "rules": [full]})
    mote.call("set_device", True, name="pump", value="on")
    mote.set_input(34, WET)
    mote.advance(2)
    assert mote.pin(26).level == OFF


def test_ask_requires_approval_to_cancel_owner_off(irrigation_board):
    irrigation_board.call("device", action="add", name="pump", ask=True)
    irrigation_board.say("/set pump off for 8h")
    irrigation_board.set_input(34, DRY)
    assert "not approve" in call_catching_fault(
        irrigation_board.call, "set_device", False, name="pump", value="auto"
    )
    irrigation_board.call("set_device", name="pump", value="off", for_s=1)
    irrigation_board.advance(30)
    assert ON not in irrigation_board.pin(26).levels
    assert "pump: on" in irrigation_board.call(
        "set_device", True, name="pump", value="auto", for_s=5
    )


def test_rejected_command_changes_no_output(irrigation_board):
    for name in ("pump:", "set pump"):
        assert "no device" in call_catching_fault(
            irrigation_board.call, "set_device", name=name, value="on"
        )
    irrigation_board.advance(1)
    assert ON not in irrigation_board.pin(26).levels and "pump: on" in irrigation_board.say(
        "/set pump: on"
    )


def test_max_daily_s_set_while_active_persists_across_restart(mote):
    mote.load_rules({"devices": [PUMP]})
    mote.say("/set pump on")
    mote.call("device", action="add", name="pump", max_daily_s=100)
    mote.advance(90)
    mote.cut_power(for_s=1)
    mote.advance(61)
    call_catching_fault(mote.say, "/set pump on")
    mote.advance(120)
    assert sum(mote.pin(26).stretches(ON)) <= 100


def test_rewiring_output_of_interlock_rule_requires_approval(mote):
    cut = {"name": "cut", "when": "soil > 80", "until": "soil < 20"}
    devices = [SOIL, PUMP, {"name": "lamp", "kind": "switch", "pin": 4}]
    mote.load_rules({"devices": devices, "rules": [cut | {"then": ["pump off", "lamp on"]}]})
    assert "approval" in call_catching_fault(
        mote.call, "device", False, action="add", name="lamp", pin=13
    )
