"""The compact tools, called by a scripted model on real MicroPython in virtual time."""

import json
import random

import pytest

from moteclaw import Fault
from moteclaw_host.sim import parts
from moteclaw_host.sim.scripted import Reply, ToolCall
from support import full_board
from support.control_calls import GREENHOUSE_DEVICES, call_control, pull_automations, run_calls


def test_first_request_offers_five_flat_tools_and_describes_the_board(mote):
    mote.model.play("Hello")
    mote.advance(3)
    mote.say("Hi")
    [exchange] = mote.model.exchanges
    assert set(exchange.tools) == {
        "control",
        "read_devices",
        "set_limit",
        "edit_rule",
        "more_tools",
    }
    assert "anyOf" not in json.dumps(exchange.body)
    assert "Board: ESP32 DevKit. Output pins: 4,13-14,18-19,21-23,25-27,32-33" in exchange.system
    assert exchange.system.endswith("Today is Monday 2026-06-01.")
    assert exchange.size <= 3000  # 1,000 tokens of SmolLM3, which `make test-live` counts


def test_request_prefix_changes_only_with_the_date(greenhouse_board):
    greenhouse_board.load_rules({"devices": [GREENHOUSE_DEVICES[0], GREENHOUSE_DEVICES[3]]})
    call_control(greenhouse_board, when="now", do="pump on for 5s")
    greenhouse_board.advance(hours=1)
    call_control(greenhouse_board, when="now", do="pump off")
    first, last = greenhouse_board.model.exchanges[0], greenhouse_board.model.exchanges[-1]
    assert (first.system, first.body["tools"]) == (last.system, last.body["tools"])
    greenhouse_board.advance(hours=16)
    call_control(greenhouse_board, when="now", do="pump off")
    assert greenhouse_board.model.exchanges[-1].system.endswith("Today is Tuesday 2026-06-02.")


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("devices", {"device", "set_device"}),
        ("rules", {"rule", "job", "read_log"}),
        ("memory", {"memory"}),
    ],
)
def test_more_tools_offers_a_topic_for_the_rest_of_the_turn(mote, topic, expected):
    run_calls(mote, "Go", ToolCall("more_tools", {"topic": topic}))
    run_calls(mote, "Go", ToolCall("read_devices"))
    before, after, next_turn, _ = (list(exchange.tools) for exchange in mote.model.exchanges)
    assert after[: len(before)] == before == next_turn
    assert set(after[len(before) :]) == expected


def test_without_the_rules_set_the_pin_tools_are_offered_with_integer_pins(make_mote):
    mote = make_mote(settings={"tools": ["gpio"]})
    result = run_calls(mote, "LED on", ToolCall("gpio_digital_write", {"pin": "LED", "level": 1}))
    assert result == "OK. The board's LED is now on."
    tools = mote.model.exchanges[0].tools
    assert tools["gpio_digital_write"]["properties"]["pin"] == {"type": "integer"}
    assert "control" not in tools


def test_commands_drive_pins_with_the_right_polarity(greenhouse_board):
    for action, pin, expected in [
        ("pump on", 26, 0),
        ("turn off the pump", 26, 1),
        ("pin 26 low", 26, 0),
        ("GPIO26 high", 26, 1),
        ("Grow Light: ON", 18, 1),
        ("set fan to 40 %", 25, 0.4),
        ("fan on 60", 25, 0.6),
        ("all off", 25, 0),
        ("19 high", 19, 1),
        ("pwm 19 50", 19, 0.5),
        ("led on", 2, 1),
    ]:
        call_control(greenhouse_board, "Use pin 19", when="now", do=action)
        assert greenhouse_board.pin(pin).level == pytest.approx(expected, abs=0.01), action
    assert set(greenhouse_board.readings()) == {device["name"] for device in GREENHOUSE_DEVICES}


@pytest.mark.parametrize(
    "arguments",
    [{"do": "pin 19 high for 1m30s"}, {"do": "pin 19 90 seconds"}, {"do": "19 on", "until": "90s"}],
)
def test_timed_command_on_a_bare_pin_ends_offline(mote, arguments):
    call_control(mote, "Pin 19", when="now", **arguments)
    mote.drop_wifi()
    mote.advance(200)
    assert mote.pin(19).stretches(1) == [pytest.approx(90, abs=0.1)]


def test_one_call_stores_a_sensor_an_output_and_their_rule(mote):
    probe = mote.attach(parts.DS18B20(19), 21)
    call_control(
        mote,
        "DS18B20 on 21, heat belt on pin 27, active low",
        when="temp < 18",
        do="heat belt on",
        until="temp > 20",
        new_devices=[
            {"name": "temp", "kind": "ds18b20", "pin": 21},
            {"name": "heat belt", "kind": "relay", "pin": 27, "active_low": True},
        ],
    )
    assert len(mote.model.exchanges) == 2
    mote.drop_wifi()
    for probe.temperature, expected in ((19, 1), (17, 0), (19, 0), (21, 1)):
        mote.advance(20)
        assert mote.pin(27).level == expected


@pytest.mark.parametrize(
    ("pin", "action", "expected_error"),
    [(6, "lamp on", "flash chip"), (19, "lamp sideways", "do cannot be")],
)
def test_invalid_call_stores_none_of_its_devices(mote, pin, action, expected_error):
    devices = [
        {"name": "knob", "kind": "analog", "pin": 34},
        {"name": "lamp", "kind": "relay", "pin": pin},
    ]
    result = call_control(
        mote, "Pins 34, 6 and 19", when="knob > 9", do=action, new_devices=devices
    )
    assert expected_error in result
    assert mote.readings() == {}
    assert mote.pin(19).levels == []


def test_triggers_compile_to_rules_and_jobs(greenhouse_board):
    night = "time >= 22:00 and day in mon-fri"
    for when, until, expected in [
        ("soil < 30%", "soil >= 60", {"when": "soil < 30", "until": "soil >= 60"}),
        ("room temp(°C) above 28 for 5 minutes", "", {"when": "room_temp > 28", "for_s": 300}),
        ("temperature > 86F", "none", {"when": "room_temp > 30.0"}),
        ("room_temp > 20 and < 25", "", {"when": "room_temp > 20 and room_temp < 25"}),
        ("whenever the door is pressed", "", {"when": "door == on"}),
        ("pin 32 low", "", {"when": "door == on"}),
        ("not door or soil failed", "", {"when": "not door == on or soil failed"}),
        ("door and after 10pm and before 6am", "", {"when": "time in 22:00-06:00 and door == on"}),
        ("daily 19:00", "daily 23:00", {"when": "time in 19:00-23:00"}),
        ("weekdays 22:00", "06:00", {"when": night, "until": "time in 06:00-22:00"}),
        ("daily 06:00 and soil < 40", "", {"when": "time == 06:00 and soil < 40"}),
        ("every day at 7:30 pm", "", {"cron": "30 19 * * *"}),
        ("sat and sun 6am", "", {"cron": "0 6 * * sat,sun"}),
        ("daily 06:00 and 18:00", "", {"cron": "0 6,18 * * *"}),
        ("every hour", "", {"cron": "0 * * * *"}),
        ("15 8 1 * *", "", {"cron": "15 8 1 * *"}),
        ("every 2 hours", "", {"every_s": 7200}),
    ]:
        result = call_control(greenhouse_board, when=when, until=until, do="grow_light on")
        automations = list(pull_automations(greenhouse_board).values())
        assert automations == [expected | {"then": ["grow_light on"]}], (when, result)
        greenhouse_board.load_rules({"devices": GREENHOUSE_DEVICES})


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("in 10 minutes", "2026-06-01 08:10"),
        ("7am", "2026-06-02 07:00"),
        ("tomorrow 09:00", "2026-06-02 09:00"),
        ("2026-06-03T05:15:00", "2026-06-03 05:15"),
    ],
)
def test_one_shot_job_is_scheduled_in_local_time(greenhouse_board, when, expected):
    assert f"Once, at {expected}" in call_control(greenhouse_board, when=when, do="notify Check")


def test_unrecognised_words_are_errors_and_change_no_output(greenhouse_board):
    for arguments in [
        {"when": "now", "do": "grow_light on if soil < 30"},
        {"when": "now", "do": "grow_light 30"},
        {"when": "now", "do": "garage light on"},
        {"when": "now", "do": "grow_light on; heater on"},
        {"when": "now", "do": "grow_light on", "until": "soil > 60"},
        {"when": "at sunset", "do": "grow_light on"},
        {"when": "soil", "do": "grow_light on"},
        {"when": "soil is dry", "do": "grow_light on"},
        {"when": "door and 10:00-18:00 and 20:00-06:00", "do": "grow_light on"},
        {"when": "daily", "do": "grow_light on"},
        {"when": "", "do": "grow_light on"},
    ]:
        assert call_control(greenhouse_board, **arguments).startswith("Error: "), arguments
    assert greenhouse_board.pin(18).levels == [0]
    assert pull_automations(greenhouse_board) == {}


@pytest.mark.parametrize("prompt", ["Open the garage", "At 19:00", "To 19%", "For 190 s"])
def test_pin_that_the_user_did_not_name_is_refused(mote, prompt):
    devices = [{"name": "garage", "kind": "relay", "pin": 19}]
    assert call_control(mote, prompt, when="now", do="garage on", new_devices=devices).startswith(
        "Error"
    )
    assert call_control(mote, prompt, when="now", do="pin 19 high").startswith("Error")
    assert mote.pin(19).levels == []


def test_pin_from_an_earlier_message_is_accepted(mote):
    call_control(mote, "Pin 19 high", when="now", do="pin 19 high")
    call_control(mote, "Now off again", when="now", do="pin 19 low")
    assert mote.pin(19).levels == [1, 0]


def test_declaration_never_rewires_a_stored_device(greenhouse_board):
    devices = [{"name": "grow_light", "kind": "pwm", "pin": 19}]
    call_control(
        greenhouse_board, "Light on for 19 s", when="now", do="grow_light on", new_devices=devices
    )
    result = call_control(
        greenhouse_board, "grow_light is on pin 19", when="now", do="", new_devices=devices
    )
    assert "already stored on pin 18" in result
    assert (greenhouse_board.pin(18).level, greenhouse_board.pin(19).levels) == (1, [])


def test_percent_threshold_on_an_unscaled_input_is_refused(mote):
    assert "no scale" in call_control(mote, "Pins 34, 19", when="pin 34 < 30%", do="pin 19 on")


def test_message_and_command_in_one_string_are_two_actions(greenhouse_board):
    call_control(greenhouse_board, when="soil < 9", do="notify Dry; very dry; pump on")
    rule = {"action": "add", "name": "b", "when": "door", "then": ["notify cold; fan on"]}
    run_calls(greenhouse_board, "Go", ToolCall("rule", rule))
    assert [record["then"] for record in pull_automations(greenhouse_board).values()] == [
        ["notify Dry; very dry", "pump on"],
        ["notify cold", "fan on"],
    ]


def test_new_threshold_revises_the_rule_and_keeps_its_other_fields(greenhouse_board):
    water = {"when": "soil < 30", "until": "soil > 60", "for_s": 5, "then": ["pump on"]}
    greenhouse_board.load_rules(
        {"devices": GREENHOUSE_DEVICES, "rules": [water | {"name": "w", "paused": True}]}
    )
    call_control(greenhouse_board, when="soil < 25", do="pump on")
    assert pull_automations(greenhouse_board) == {
        "w": water | {"when": "soil < 25", "paused": True}
    }


def test_second_stage_with_another_value_is_a_second_rule(greenhouse_board):
    call_control(greenhouse_board, when="room_temp > 25", do="fan 50")
    call_control(greenhouse_board, when="room_temp > 30", do="fan 100")
    assert len(pull_automations(greenhouse_board)) == 2


@pytest.mark.parametrize(
    ("replaces", "expected"),
    [("", ["0 6 * * *"]), ("pump_schedule", ["0 7 * * *"]), ("none", ["0 6 * * *", "0 7 * * *"])],
)
def test_same_job_at_another_time_needs_an_explicit_choice(greenhouse_board, replaces, expected):
    call_control(greenhouse_board, when="daily 06:00", do="pump on for 1m")
    call_control(greenhouse_board, when="daily 07:00", do="pump on for 1m", replaces=replaces)
    assert [job["cron"] for job in pull_automations(greenhouse_board).values()] == expected


def test_on_and_off_thresholds_in_one_turn_are_one_rule(greenhouse_board):
    start = ToolCall("control", {"when": "room_temp > 28", "do": "fan on"})
    end = ToolCall("control", {"when": "room_temp < 24", "do": "fan off"})
    run_calls(greenhouse_board, "Go", start, end)
    assert list(pull_automations(greenhouse_board).values()) == [
        {"when": "room_temp > 28", "until": "room_temp < 24", "then": ["fan on"]}
    ]


def test_off_threshold_in_a_later_turn_stays_an_interlock(greenhouse_board):
    call_control(greenhouse_board, when="room_temp < 18", do="grow_light on")
    call_control(greenhouse_board, when="room_temp > 30", do="grow_light off")
    assert ["until" in rule for rule in pull_automations(greenhouse_board).values()] == [
        False,
        False,
    ]


def test_set_limit_requires_approval_only_to_loosen(greenhouse_board):
    def set_limit(duration):
        call = ToolCall("set_limit", {"name": "pump", "limit": "max_run", "duration": duration})
        return run_calls(greenhouse_board, "Go", call, answer=False)

    assert "at most 90 s at a time" in set_limit("90 seconds")
    assert greenhouse_board.questions == []
    assert "was not given" in set_limit("5m")
    assert "90 s" in greenhouse_board.say("/devices pump")


def test_edit_rule_pauses_resumes_and_deletes(greenhouse_board):
    call_control(greenhouse_board, when="door", do="fan on")
    for action, expected in (("pause", [True]), ("resume", [False]), ("delete", [])):
        run_calls(
            greenhouse_board, "Go", ToolCall("edit_rule", {"name": "fan door", "action": action})
        )
        assert [
            "paused" in rule for rule in pull_automations(greenhouse_board).values()
        ] == expected


def test_read_devices_reads_devices_pins_and_the_time(greenhouse_board):
    greenhouse_board.set_input(35, 1234)
    greenhouse_board.set_input(19, 1)
    for arguments, expected in [
        ({"name": "Room Temp"}, "room_temp: 21 °C"),
        ({"name": "GPIO 26"}, "pump: off"),
        ({"name": "19"}, "Pin 19 is high (1)."),
        ({"name": "analog pin 35"}, "Pin 35 reads 1234"),
        ({"name": "time"}, "2026-06-01T08:00"),
        ({"name": "wind"}, "Error: There is no device wind."),
    ]:
        result = run_calls(greenhouse_board, "Read", ToolCall("read_devices", arguments))
        assert result.startswith(expected)


def test_new_sensor_is_read_in_the_call_that_declares_it(mote):
    mote.attach(parts.DS18B20(23.5), 4)
    devices = [{"name": "probe", "kind": "ds18b20", "pin": 4}]
    result = call_control(mote, "On pin 4", when="now", do="read probe", new_devices=devices)
    assert "probe: 23.5 °C" in result


@pytest.mark.parametrize(
    ("prompt", "answer", "expected_levels"),
    [("Pin 19 buzzes", False, []), ("Pin 19 buzzes", True, [1]), ("It is safe when on", None, [1])],
)
def test_safe_on_requires_approval_or_explicit_prompt(mote, prompt, answer, expected_levels):
    buzzer = {"action": "add", "name": "buzzer", "kind": "switch", "pin": 19, "safe": "on"}
    run_calls(mote, prompt, ToolCall("device", buzzer), answer=answer)
    assert mote.pin(19).levels == expected_levels
    assert len(mote.questions) == (answer is not None)


def test_repeated_command_runs_once_and_turn_succeeds(greenhouse_board):
    call = ToolCall("control", {"when": "now", "do": "pump on for 10s"})
    greenhouse_board.model.script = lambda exchange: Reply(calls=[call], delay_s=3)
    assert greenhouse_board.say("Water").startswith("Done. pump: on")
    greenhouse_board.advance(20)
    assert greenhouse_board.pin(26).stretches(0) == [pytest.approx(10, abs=0.1)]


@pytest.mark.parametrize(("provider", "expected_count"), [("llama.cpp", 2), ("openai", 1)])
def test_success_reply_without_tool_call_is_retried_on_local_server(
    make_mote, mote_model, provider, expected_count
):
    mote = make_mote(settings=mote_model.get_settings(provider))
    mote_model.script = lambda exchange: Reply("I turned off pin 18.")
    mote.say("Pin 18 off")
    assert len(mote_model.exchanges) == expected_count


def test_correctable_error_is_retried_once(greenhouse_board):
    invalid = ToolCall("control", {"when": "now", "do": "pump sideways"})
    valid = ToolCall("control", {"when": "now", "do": "pump on"})
    greenhouse_board.model.play(Reply(calls=[invalid]), "That failed", Reply(calls=[valid]), "Done")
    assert greenhouse_board.say("Water") == "Done"
    greenhouse_board.model.play(Reply(calls=[invalid]), "That failed", "It really failed")
    assert greenhouse_board.say("Again") == "It really failed"


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (
            [Reply(calls=[ToolCall("gpio_digital_write", {"pin": "LED", "level": 1})])],
            "Pin 18 is high.\n\n[The board's LED is now on.]",
        ),
        (
            [Reply(calls=[ToolCall("gpio_digital_write", {"pin": 34, "level": 1})])],
            "Pin 18 is high.\n\n[Not done: Pin 34 is input only.",
        ),
        ([], "Pin 18 is high.\n\n[Nothing was read or changed.]"),
    ],
)
def test_telegram_reply_includes_turn_summary_after_false_success(
    make_mote, mote_bot, replies, expected
):
    mote = make_mote(telegram=True)
    mote.advance(5)
    mote.model.play(*replies, "Pin 18 is high.")
    mote_bot.write(1, "Drive GPIO 18 high")
    mote.advance(5)
    assert mote_bot.sent[-1]["text"].startswith(expected)


def test_random_arguments_give_a_result_or_a_clear_error(greenhouse_board):
    vocabulary = (  # noqa: SIM905
        "pump fan door soil room_temp pin 19 gpio19 on off for in every daily 5 30s 1h30m 18:30 "
        "7pm < > = ( ) , ; : and or not notify wait mon-fri tomorrow now % -3 2.5 -- . é {soil} "
        "between before after 25:99 * 2026-13-01 led all"
    ).split()
    rng = random.Random(1)
    for _ in range(150):
        arguments = {
            key: " ".join(rng.choices(vocabulary, k=rng.randrange(5)))
            for key in rng.sample(["when", "do", "until"], rng.randint(1, 2))
        }
        try:
            greenhouse_board.call("control", True, **{"when": "now", "do": "fan on"} | arguments)
        except Fault as fault:
            assert "control failed" not in str(fault), arguments


def test_replaces_that_names_an_unrelated_rule_leaves_that_rule(greenhouse_board):
    call_control(greenhouse_board, when="room_temp < 5", do="grow_light on")
    call_control(
        greenhouse_board, when="room_temp > 30", do="fan on", replaces="grow_light_room_temp"
    )
    assert set(pull_automations(greenhouse_board)) == {"grow_light_room_temp", "fan_room_temp"}


@pytest.mark.parametrize(
    ("prompt", "expected_level"),
    [
        ("The relay on GPIO 19 is active-low. Switch it on", 0),
        ("Lamp on pin 19 and an active low relay on pin 23. Lamp on", 1),
        ("Pin 19 is not active low. Switch it on", 1),
    ],
)
def test_polarity_that_the_model_omits_comes_from_the_prompt(mote, prompt, expected_level):
    call_control(mote, prompt, when="now", do="pin 19 on")
    assert mote.pin(19).level == expected_level


def test_button_to_ground_is_active_low(mote):
    mote.set_input(14, 1)
    prompt = "Button between pin 14 and GND, LED on pin 23"
    call_control(mote, prompt, when="button 14 pressed", do="pin 23 on")
    for input_level, expected in ((1, 0), (0, 1), (1, 0)):
        mote.set_input(14, input_level)
        mote.advance(1)
        assert mote.pin(23).level == expected


def test_first_turn_after_boot_has_the_date(mote):
    mote.model.play("Hello")
    mote.say("Hi")
    assert mote.model.exchanges[0].system.endswith("Today is Monday 2026-06-01.")


@pytest.mark.exhaustive
def test_every_compact_tool_works_on_a_full_board_with_telegram():
    """Together they load every module, and so every name, that a model's turn can need."""
    printed_call = '<tool_call>{"name": "read_devices", "arguments": {"name": "air"}}</tool_call>'
    calls = [
        ToolCall("control", {"when": "now", "do": "lamp on for 5s"}),
        ToolCall("control", {"when": "mon-fri 06:30", "do": "lamp on for 1m; notify Morning"}),
        ToolCall("control", {"when": "now", "do": "pin 22 high"}),
        ToolCall("control", {"when": "now", "do": "horn on for 1s"}),
        ToolCall("control", {"when": "soil < 20", "do": "lamp on", "replaces": "visit"}),
        ToolCall("set_limit", {"name": "pump", "limit": "max_run", "duration": "90s"}),
        ToolCall("edit_rule", {"name": "probe", "action": "pause"}),
        ToolCall("more_tools", {"topic": "rules"}),
    ]
    replies = [Reply(calls=[call]) for call in calls] + [Reply(printed_call)]
    with full_board.start_testbed("custom") as (bot, testbed):
        full_board.run_soak(bot, testbed, range(2))
        model = testbed[0]
        for reply in replies * 2:
            model.script = lambda it, reply=reply: Reply("Over") if it.results else reply
            bot.write(1, "Use pin 22, the horn on pin 21, and visit")
            while not (answer := bot.heard(60)).startswith(("Over", "The reply", "There was")):
                pass
            assert answer.startswith("Over"), answer
            assert not model.exchanges[-1].results[0].startswith("Error")


def test_job_that_is_named_after_its_pin_is_read_as_a_job(mote):
    store = ToolCall("control", {"when": "tomorrow 7am", "do": "18 high for 90s"})
    read = ToolCall("read_devices", {"name": "pin18_once"})
    mote.model.play(Reply(calls=[store]), Reply(calls=[read]), "Over")
    mote.say("Pin 18 high for 90 seconds tomorrow")
    assert "turn pin18 on for 90s" in mote.model.exchanges[-1].results[-1]


@pytest.mark.parametrize(
    "prompt",
    [
        "A DS18B20 on GPIO 21 and a heater on an active-low relay on GPIO 27",
        "Heater on pin 27, active low, DS18B20 on pin 21",
    ],
)
def test_names_that_the_call_does_not_declare_get_the_users_pins(mote, prompt):
    probe = mote.attach(parts.DS18B20(19), 21)
    call_control(mote, prompt, when="temperature < 18", do="heater on", until="temperature > 20")
    for probe.temperature, expected in ((19, 1), (17, 0), (21, 1)):
        mote.advance(20)
        assert mote.pin(27).level == expected
    assert set(mote.readings()) == {"heater", "temperature"}


def test_name_is_not_bound_to_another_devices_pin(mote):
    call_control(mote, "Pin 19 low", when="now", do="pin 19 low")
    for prompt in ("The fan is on pin 18 and the lamp on pin 23. Start the heater", "Heizung an"):
        assert call_control(mote, prompt, when="now", do="heater on").startswith("Error")
    assert not any(mote.board.gpio.get_output_levels().values())


@pytest.mark.parametrize(("prompt", "expected"), [("12 LEDs on pin 19", 12), ("On pin 19", 60)])
def test_strip_length_comes_from_the_prompt(mote, prompt, expected):
    call_control(mote, prompt, when="now", do="strip green")
    assert mote.pin(19).colours == [(0, 255, 0)] * expected


@pytest.mark.parametrize(
    ("prompt", "when", "action", "expected"),
    [
        ("Two minutes at most", "soil < 30", "pump on for 2s", "pump on for 2m"),
        (
            "Alle 3 Stunden 5 Minuten",
            "every 3m",
            "pump on for 5s",
            "Every 3 h, turn pump on for 5m",
        ),
        ("Every 5 minutes, briefly", "every 5m", "pump on for 5s", "pump on for 5s"),
        ("Twice an hour for 9 s", "every 30m", "pump on for 9s", "Every 30 min"),
    ],
)
def test_users_number_in_the_wrong_unit_is_corrected(
    greenhouse_board, prompt, when, action, expected
):
    assert expected in call_control(greenhouse_board, prompt, when=when, do=action)


@pytest.mark.parametrize(
    ("prompt", "arguments", "expected"),
    [
        ("The pump must never run over 9 s", {"when": "now"}, '"pump", "limit": "max_run"'),
        ("No more than 9 s a day", {"when": "daily 18:00"}, '"limit": "max_per_day"'),
        ("Water whenever the door opens", {"when": "now"}, "asks for a rule"),
        ("Let me know if it is under 20", {"when": "soil < 20"}, "asks for a message"),
        ("Water when it is dry", {"when": "soil < 20"}, '"soil < 35", "until": "soil > 60"'),
    ],
)
def test_call_that_contradicts_the_prompt_is_rejected_once(
    greenhouse_board, prompt, arguments, expected
):
    call = ToolCall("control", arguments | {"do": "pump on for 9s"})
    greenhouse_board.model.play(Reply(calls=[call]), Reply(calls=[call]), "Done")
    greenhouse_board.say(prompt)
    rejection, result = greenhouse_board.model.exchanges[-1].results
    assert expected in rejection
    assert "[Done." in result


def test_requested_message_that_the_call_omits_is_added(greenhouse_board):
    call_control(
        greenhouse_board, "Run the fan over 28 and tell me", when="room_temp > 28", do="fan on"
    )
    [rule] = pull_automations(greenhouse_board).values()
    assert rule["then"] == ["fan on", "notify room_temp: {room_temp}"]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Water from 30 until 60", "pump on"),
        ("Water from 30 until 60, for half a minute at a time", "pump on for 30s"),
        ("Water below 30", "pump on for 30s"),
    ],
)
def test_invented_duration_is_dropped_if_the_user_says_when_it_ends(
    greenhouse_board, prompt, expected
):
    call_control(
        greenhouse_board, prompt, when="soil < 30", do="pump on for 30s", until="soil > 60"
    )
    assert [rule["then"] for rule in pull_automations(greenhouse_board).values()] == [[expected]]


def test_restated_level_does_not_end_a_time_limit(greenhouse_board):
    call_control(greenhouse_board, when="now", do="pump on for 9s; pin 26 low")
    greenhouse_board.advance(20)
    assert greenhouse_board.pin(26).level == 1


def test_rule_name_used_as_output_suggests_edit_rule(greenhouse_board):
    call_control(greenhouse_board, when="door", do="fan on")
    result = call_control(greenhouse_board, when="now", do="fan_door off")
    assert '"name": "fan_door", "action": "pause"' in result


def test_set_limit_removes_a_limit_only_with_approval(greenhouse_board):
    for duration, answer, is_limited in (
        ("1m", None, True),
        ("none", False, True),
        ("0", True, False),
    ):
        call = ToolCall("set_limit", {"name": "pump", "limit": "max_run", "duration": duration})
        run_calls(greenhouse_board, "Go", call, answer=answer)
        assert ("at most" in greenhouse_board.say("/devices pump")) == is_limited


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("5 minutes per day in total", 'The user means "limit": "max_per_day"'),
        ("It needs a 5 min break", 'The user means "limit": "rest"'),
        ("5 min per run, and a 9 min break", "at most 5 min at a time"),
    ],
)
def test_set_limit_of_another_kind_than_the_prompts_is_rejected(greenhouse_board, prompt, expected):
    call = ToolCall("set_limit", {"name": "pump", "limit": "max_run", "duration": "5m"})
    assert expected in run_calls(greenhouse_board, prompt, call)
