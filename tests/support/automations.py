"""Device records, and builders of rules and jobs, for the rule engine's tests."""

LAMP = {"name": "lamp", "kind": "switch", "pin": 4}
FAN = {"name": "fan", "kind": "pwm", "pin": 13}
HEAT = {"name": "heat", "kind": "analog", "pin": 35, "unit": "C", "scale": [[0, 0], [1000, 100]]}
DOOR = {"name": "door", "kind": "button", "pin": 14}


def build_rule(name, when, *then, **extra_fields):
    return {"name": name, "when": when, "then": list(then), **extra_fields}


def build_job(name, *then, **extra_fields):
    return {"name": name, "then": list(then), **extra_fields}


def get_notification_texts(mote):
    return [notice.rpartition(" (")[0] for notice in mote.notices if "Stored" not in notice]


def load_board(mote, *devices, heat=20, **automations):
    mote.set_input(HEAT["pin"], heat * 10)
    mote.load_rules({"devices": [HEAT, *devices], **automations})
    mote.advance(2)


def set_heat(mote, heat, for_s=1.1):
    mote.set_input(HEAT["pin"], heat * 10)
    mote.advance(for_s)
