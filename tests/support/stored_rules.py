"""Builds a board's rules file directly, without the validation of a push."""

import json


def build_rules_file(devices):
    """Return the `files` argument for a board that has stored the sensors `devices`."""
    records = [device | {"name": "device " + device["name"]} for device in devices]
    lines = [json.dumps(it) for it in ({"version": 1, "safe": []}, *records)]
    return {"rules.jsonl": "\n".join([*lines, '{"end":true}\n']).encode()}
