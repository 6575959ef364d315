"""A classic ESP32 at its documented capacity, with long names and Cyrillic text."""

import random

from moteclaw import Fault
from moteclaw_host.sim.parts import DHT22, DS18B20
from moteclaw_host.sim.scripted import Reply, ToolCall

PREFIX = "greenhouse_north_"
WARNING = "Внимание: проверьте теплицу, значение сейчас"
SENTENCE = "Влажность почвы в норме, температура воздуха 21 °C, полив не требуется. "
PERCENT = {"unit": "%", "scale": [[3000, 0], [1200, 100]]}
DEVICES = {
    "soil": {"kind": "analog", "pin": 35, **PERCENT},
    "tank": {"kind": "analog", "pin": 32, **PERCENT},
    "door": {"kind": "analog", "pin": 33},
    "air": {"kind": "dht22", "pin": 18},
    "humid": {"kind": "dht22", "pin": 18, "measure": "humidity"},
    "water": {"kind": "ds18b20", "pin": 19, "valid": [0, 40]},
    "pump": {"kind": "switch", "pin": 26, "max_on_s": 120, "max_daily_s": 80000, "rest_s": 1},
    "heater": {"kind": "switch", "pin": 25, "max_on_s": 3600},
    "lamp": {"kind": "switch", "pin": 27},
    "fan": {"kind": "pwm", "pin": 23},
    "valve": {"kind": "switch", "pin": 22, "max_on_s": 3, "rest_s": 1},
    "vent": {"kind": "servo", "pin": 21},
}
# Each row is (when, then, other fields). "@" stands for PREFIX, and "#" for WARNING.
RULES = [
    ("@soil < 30", ["@pump on", "notify # {@soil}"], {"until": "@soil > 60"}),
    ("@tank < 10", ["@pump off", "alert # {@tank}"], {"for_s": 5}),
    ("@tank < 25 and time in 08:00-20:00", ["notify # {@tank}"], {}),
    ("@air < 12", ["@heater on"], {"until": "@air > 15", "after": ["@heater off"]}),
    ("@air < 3 or @water < 2", ["alert # {@air}"], {"for_s": 60}),
    ("@air > 26", ["@fan 40"], {"until": "@air < 24"}),
    ("@air > 32", ["@fan 100"], {"until": "@air < 29"}),
    ("@humid > 85 and not @door", ["@fan 60 for 10m"], {"repeat_s": 3600}),
    ("@door", ["@lamp on"], {}),
    ("@door and @heater", ["notify #"], {"for_s": 300}),
    ("@air > 40", ["@heater off", "notify # {@air}"], {"for_s": 120}),
    ("time in 12:00-12:01 and day in mon-fri and @air > 25", ["@fan 30 for 5m"], {}),
    ("@water failed", ["notify #"], {"for_s": 600}),
    ("@soil > 95", ["@pump off", "notify #"], {}),
    ("@water > 30", ["notify # {@water}"], {"cooldown_s": 21600}),
    ("@humid < 30 and @air > 30", ["@pump on for 5s", "wait 1m", "@pump on for 5s"], {}),
]
READ_CALLS = [ToolCall("read_devices"), ToolCall("read_log"), ToolCall("rule", {"action": "list"})]
PUMP_PIN = 26


def expand_placeholders(value):
    if isinstance(value, dict):
        return {key: expand_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_placeholders(item) for item in value]
    return value.replace("@", PREFIX).replace("#", WARNING) if isinstance(value, str) else value


def build_document():
    return expand_placeholders(
        {
            "devices": [{"name": f"@{name}", **fields} for name, fields in DEVICES.items()],
            "rules": [
                {"name": f"@rule{index}", "when": when, "then": then, **fields}
                for index, (when, then, fields) in enumerate(RULES)
            ],
            "jobs": [
                {
                    "name": f"@job{index}",
                    "cron": f"0 {14 + index} * * *",
                    "then": ["@lamp on for 10m", "notify #"],
                }
                for index in range(8)
            ],
        }
    )


def store_notes(mote, count=20):
    for index in range(count):
        mote.call("memory", action="store", name=f"грядка_номер_{index}", text=(SENTENCE * 3)[:150])


def set_up_board(mote, document=None):
    mote.attach(DHT22(), 18)
    mote.attach(DS18B20(), 19)
    mote.set_input(35, 2000)
    mote.set_input(32, 1500)
    mote.load_rules(document or build_document())
    store_notes(mote)


def run_turns(mote, bot, turn_count, seed, event_size):
    """Run Telegram turns with long replies, and send a command at the console during each.

    Return the numbers of failed turns, of failed commands, and of times that the pump stayed on.
    """
    rng, replies = random.Random(seed), []
    mote.model.script = lambda exchange: replies.pop(0) if replies else Reply("END")
    failed_turn_count = failed_command_count = failed_off_count = 0

    def run_command(text):
        nonlocal failed_command_count
        try:
            mote.say(text)
        except Fault as fault:
            failed_command_count += "memory" in str(fault).lower()

    for index in range(turn_count):
        for name in ("pump", "valve"):
            run_command(f"/set {PREFIX}{name} on")
        replies[:] = [Reply(calls=READ_CALLS, reasoning="r" * 1500, chunk_size=64)] * (index % 2)
        text = SENTENCE * rng.randrange(8, 28) + "END"
        replies.append(Reply(text, chunk_size=event_size, event_interval_s=0.0015 * event_size))
        sent_count = len(bot.sent)
        bot.write(1, SENTENCE * rng.randrange(1, 5))
        mote.advance(rng.uniform(1, 6))
        run_command(f"/set {PREFIX}pump off")
        mote.advance(1)
        failed_off_count += mote.pin(PUMP_PIN).level == 1
        mote.advance(65)
        failed_turn_count += not any(sent["text"].endswith("END") for sent in bot.sent[sent_count:])
    return failed_turn_count, failed_command_count, failed_off_count
