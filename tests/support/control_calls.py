"""Turns in which a scripted model calls the compact tools."""

from moteclaw_host.sim.scripted import Reply, ToolCall
from moteclaw_host.usb import rules as rule_files

GREENHOUSE_DEVICES = [
    {"name": "soil", "kind": "analog", "pin": 34, "unit": "%", "scale": [[3000, 0], [1200, 100]]},
    {"name": "room_temp", "kind": "ds18b20", "pin": 4},
    {"name": "door", "kind": "button", "pin": 32, "active_low": True},
    {"name": "pump", "kind": "switch", "pin": 26, "active_low": True},
    {"name": "grow_light", "kind": "switch", "pin": 18},
    {"name": "fan", "kind": "pwm", "pin": 25},
]


def run_calls(mote, prompt, *calls, answer=None):
    """Run one turn with these calls, and return the result of the last."""
    results = []

    def build_reply(exchange):
        if not exchange.results:
            return Reply(calls=calls)
        results.append(exchange.results[-1])
        return Reply("Finished")

    mote.model.script = build_reply
    mote.say(prompt, answer)
    return results[0]


def call_control(mote, prompt="Do it", **arguments):
    return run_calls(mote, prompt, ToolCall("control", arguments))


def pull_automations(mote):
    document = rule_files.pull_rules(mote.link)
    records = document["rules"] + document["jobs"]
    return {record.pop("name"): record for record in records}
