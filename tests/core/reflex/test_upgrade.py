"""Reports about stored records whose meaning has changed."""

import json

from moteclaw_host.sim.parts import DS18B20


def test_changed_records_load_unchanged_and_are_reported_once(make_mote):
    records = [
        {"version": 1, "safe": [[4, 0]]},
        {"name": "device temp", "kind": "ds18b20", "pin": 19, "unit": "F"},
        {"name": "device soil", "kind": "analog", "pin": 34, "unit": "%"},
        {"name": "device lamp", "kind": "switch", "pin": 4},
        {"name": "rule mist", "when": "temp > 90", "then": ["lamp on", "wait 5s", "lamp off"]},
        {
            "name": "rule night",
            "when": "time >= 21:30 and time < 05:00",
            "then": ["lamp on"],
            "after": ["wait 5m", "lamp off"],
        },
    ]
    data = "".join(json.dumps(record) + "\n" for record in records).encode() + b'{"end":true}\n'
    mote = make_mote(files={"rules.jsonl": data})
    mote.attach(DS18B20(20), 19)
    mote.set_input(34, 2000)
    for _ in range(2):
        mote.advance(30)
        mote.cut_power(1)
    names = [text.rpartition(": ")[2].partition(".")[0] for text in mote.notices]
    assert names == [
        "temp",
        "soil",
        "rule mist",
        "rule night",
        "rule mist, rule night",
        "rule night",
    ]
    assert mote.board.flash.read("rules.jsonl") == data
