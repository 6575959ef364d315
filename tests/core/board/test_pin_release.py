"""A raw output ends when its timer expires, or when the turn that began to drive it fails."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim.scripted import Error, Raw, Reply, ToolCall

DRIVE_PIN = Reply(calls=[ToolCall("gpio_digital_write", {"pin": 26, "level": 1})])
RELEASE_NOTE = "Pin 26 was released"
COMMANDS_MODULE = b"""
import asyncio
from moteclaw import Tool

async def fragment_heap(duration_ms):
    await asyncio.sleep_ms(500)
    blocks, gaps = None, None  # the simulator's own calls need the gaps
    try:
        while True:
            blocks, gaps = (blocks, bytes(100)), (gaps, bytes(100))
    except MemoryError:
        gaps = None
    await asyncio.sleep_ms(duration_ms)

def setup(board):
    commands = board.dispatcher.commands
    commands["fragment"] = ("", lambda text: bool(asyncio.create_task(fragment_heap(int(text)))))
    commands["release"] = ("", lambda text: board.pins.release_outputs())
    commands["write"] = ("", lambda text: board.pins.write(26, 1))

    def raise_memory_error(kind, text):
        if kind == "result":
            raise MemoryError

    commands["ask"] = ("", lambda text: board.agent.ask(text, raise_memory_error))
"""


@pytest.fixture
def scripted_mote(make_mote):
    return make_mote(files={"user/commands.py": COMMANDS_MODULE})


@pytest.mark.parametrize("name", ["esp32", "pico-w"])
@pytest.mark.parametrize(("action", "level"), [("high", 1), ("low", 0), ("pwm 51 500", 0.2)])
def test_timed_write_floats_pin_at_expiry(make_mote, name, action, level):
    mote = make_mote(name)
    assert mote.say(f"/pin 4 {action} for 10s").endswith(", and is released in 10 s.")
    mote.advance(60)
    assert mote.pin(4).stretches(level) == [10] and mote.pin(4).level is None
    assert mote.request("status")["pins_driven"] == "none"


def test_timed_write_outlasts_successful_turn(mote):
    call = ToolCall("gpio_digital_write", {"pin": 26, "level": 1, "for_s": 2.5})
    mote.model.play(Reply(calls=[call]), "Done")
    mote.say("Pulse pin 26")
    mote.advance(60)
    assert mote.model.exchanges[-1].results == ["OK. Pin 26 is now high, and is released in 2.5 s."]
    assert mote.pin(26).stretches(1) == [2.5]


@pytest.mark.parametrize(("suffix", "duration_s"), [("", 65), (" for 1s", 6), (" for 30s", 35)])
def test_later_write_replaces_timer(mote, suffix, duration_s):
    mote.say("/pin 4 high for 10s")
    mote.advance(5)
    mote.say("/pin 4 high" + suffix)
    mote.advance(60)
    assert mote.pin(4).stretches(1) == [pytest.approx(duration_s, abs=0.1)]


def test_rejected_write_keeps_timer(make_mote):
    mote = make_mote("pico-w")
    mote.say("/pin 4 high for 10s")
    for arguments in ("high for 2d", "high for soon", "high for", "for 1s", "pwm 9 1", "2 for 1s"):
        with pytest.raises(Fault):
            mote.say("/pin 4 " + arguments)
    mote.advance(60)
    assert mote.pin(4).stretches(1) == [10]


def test_timer_does_not_release_pin_that_became_a_device(mote):
    mote.say("/pin 4 pwm 128 for 10s")
    mote.load_rules({"devices": [{"name": "fan", "kind": "pwm", "pin": 4}]})
    mote.say("/set fan 100")
    mote.advance(60)
    assert mote.pin(4).level == 1


def test_timer_switches_neopixel_led_off(make_mote):
    mote = make_mote("esp32-s3")
    mote.say("/pin led on for 1s")
    mote.advance(2)
    assert mote.pin(48).colours == [(0, 0, 0)]


def test_timer_expires_while_heap_has_no_block_for_a_segment(scripted_mote):
    scripted_mote.say("/pin 4 high for 2s")
    scripted_mote.say("/fragment 5000")
    scripted_mote.advance(3)
    assert scripted_mote.pin(4).stretches(1) == [2]


def test_handshake_waits_for_imminent_expiry(mote):
    mote.say("/pin 4 high for 13s")
    levels = []
    mote.model.script = lambda exchange: levels.append(mote.pin(4).level) or Reply("Hello")
    mote.say("Hi")
    assert levels == [None]


@pytest.mark.parametrize("name", ["esp32", "pico-w"])
def test_release_outputs_floats_only_raw_pins(make_mote, name):
    mote = make_mote(name, files={"user/commands.py": COMMANDS_MODULE})
    mote.load_rules({"devices": [{"name": "fan", "kind": "pwm", "pin": 18}]})
    for command in ("/set fan 20", "/pin 19 pwm 128", "/pin 4 low", "/pin 13 high", "/release"):
        mote.say(command)
    assert mote.board.gpio.get_output_levels() == {"18": pytest.approx(0.2, abs=0.01)}


def test_failed_turn_releases_raw_pin(mote):
    call = ToolCall("gpio_digital_write", {"pin": 26, "level": 1})
    mote.model.play(Reply(calls=[call]), Error(500), Error(500), Error(500))
    with pytest.raises(Fault):
        mote.say("Run the pump on pin 26 for ten seconds")
    mote.advance(5)
    assert mote.pin(26).level != 1


@pytest.mark.parametrize(
    "call",
    [
        ToolCall("gpio_digital_write", {"pin": 26, "level": 0, "for_s": 600}),
        ToolCall("gpio_pwm_write", {"pin": 26, "duty": 128, "frequency": 1000}),
        ToolCall("control", {"when": "now", "do": "pin 26 high"}),
    ],
)
def test_failed_turn_reports_each_kind_of_released_write(mote, call):
    mote.model.play(Reply(calls=[call]), Error(401), "Hello")
    with pytest.raises(Fault, match=RELEASE_NOTE):
        mote.say("Set pin 26 high")
    assert mote.pin(26).level is None
    mote.say("Hi")
    assert RELEASE_NOTE in mote.model.exchanges[-1].get_texts("assistant")[-1]


@pytest.mark.parametrize("limits", [{"steps": 1}, {"turn_s": 10}])
def test_turn_that_reaches_limit_releases_raw_pin(make_mote, limits):
    mote = make_mote(settings={"limits": limits})
    mote.model.play(DRIVE_PIN, Raw(then="hang"))
    with pytest.raises(Fault, match=f"limits.{next(iter(limits))}.*{RELEASE_NOTE}"):
        mote.say("Go")
    assert mote.pin(26).levels == [1, None]


def test_memory_error_releases_raw_pin(scripted_mote):
    scripted_mote.model.play(DRIVE_PIN)
    with pytest.raises(Fault, match=f"more memory.*{RELEASE_NOTE}"):
        scripted_mote.say("/ask Go")
    assert scripted_mote.pin(26).levels == [1, None]


@pytest.mark.parametrize(("commands", "level"), [([], None), (["/pin 26 high"], 1)])
def test_stop_releases_raw_pin_unless_owner_has_written_it_since(mote, commands, level):
    mote.model.play(DRIVE_PIN, Raw(then="hang"))
    mote.advance(0)
    turn = mote.link.submit_request("say", text="Go")
    mote.advance_until(lambda: len(mote.model.exchanges) == 2)
    for command in (*commands, "/stop"):
        mote.say(command)
    mote.advance_until(turn.done)
    assert mote.pin(26).level == level
    assert (RELEASE_NOTE in str(turn.exception())) == (level is None)


def test_failed_turn_keeps_pins_that_it_did_not_begin_to_drive(mote):
    mote.say("/pin 4 high")
    repeat_call = ToolCall("gpio_digital_write", {"pin": 4, "level": 1})
    mote.model.play(DRIVE_PIN, "Done", Reply(calls=[repeat_call]), Error(401))
    mote.say("Go")
    with pytest.raises(Fault) as raised:
        mote.say("Go again")
    assert "released" not in str(raised.value)
    assert mote.board.gpio.get_output_levels() == {"4": 1, "26": 1}


def test_safe_releases_raw_pins_and_refuses_writes_until_resume(scripted_mote):
    for command in ("/pin 4 low for 1h", "/pin 13 pwm 128", "/safe"):
        scripted_mote.say(command)
    for command in ("/pin 4 high", "/pin 4 pwm 128", "/write"):
        with pytest.raises(Fault, match="/resume"):
            scripted_mote.say(command)
    scripted_mote.model.play(DRIVE_PIN, "I cannot")
    scripted_mote.say("Go")
    assert "/resume" in scripted_mote.model.exchanges[-1].results[0]
    assert scripted_mote.board.gpio.get_output_levels() == {}
    scripted_mote.say("/resume")
    assert scripted_mote.say("/pin 4 high") == "Pin 4 is 1."


def write_with_lease(mote):
    arguments = {"pin": 26, "level": 1}
    fields = {"tool": "gpio_digital_write", "arguments": arguments, "read_only": False}
    mote.request("node", step="act", turn="a", lease_s=30, text="Pin 26", changes=[], **fields)


@pytest.mark.parametrize("renewal_count", [0, 3])
def test_pin_is_released_and_reported_when_node_stops_renewing_lease(mote, renewal_count):
    write_with_lease(mote)
    for _ in range(renewal_count):
        mote.advance(20)
        mote.request("node", step="lease", turn="a", lease_s=30)
    mote.advance(60)
    assert mote.pin(26).stretches(1) == [pytest.approx(20 * renewal_count + 30, abs=0.1)]
    assert mote.pin(26).level is None and RELEASE_NOTE in mote.notices[-1]


def test_late_renewal_does_not_restart_ended_lease(mote):
    write_with_lease(mote)
    for lease_s in (0, 30):
        mote.request("node", step="lease", turn="a", lease_s=lease_s)
    mote.advance(60)
    assert mote.pin(26).level == 1


@pytest.mark.parametrize("lease_s", [-1, 3601, "30", None])
def test_invalid_lease_is_refused_and_previous_one_still_expires(mote, lease_s):
    write_with_lease(mote)
    with pytest.raises(Fault, match="lease_s must be"):
        mote.request("node", step="lease", turn="a", lease_s=lease_s)
    mote.advance(31)
    assert mote.pin(26).level is None
