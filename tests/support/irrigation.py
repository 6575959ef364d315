"""Devices and a rule for an irrigation board, shared by the rule engine's tests."""

SOIL = {"name": "soil", "kind": "analog", "pin": 34, "unit": "%", "scale": [[3000, 0], [1200, 100]]}
PUMP = {"name": "pump", "kind": "switch", "pin": 26, "active_low": True, "max_on_s": 120}
AERATOR = {"name": "aerator", "kind": "switch", "pin": 27, "safe": "on", "max_off_s": 1800}
WATER = {"name": "water", "when": "soil < 30", "for_s": 5, "until": "soil > 60"}
WATER |= {"then": ["pump on", "notify Soil is at {soil}"], "after": ["pump off"]}
DRY, WET, ON, OFF = 2900, 1500, 0, 1
