"""Generates scenarios: devices, rules and jobs, and steps that each end with a wait."""

import random
from datetime import UTC, datetime

from fuzz.output_model.records import OVERRIDE_S, TIME_ZONE, TIME_ZONE_RULE

_START_TIMES = (
    datetime(2027, 6, 1, 21, 50, tzinfo=UTC),  # just before local midnight
    datetime(2027, 1, 12, 9, 0, tzinfo=UTC),
    datetime(2027, 3, 28, 0, 50, tzinfo=UTC),  # just before the skipped hour
    datetime(2027, 10, 31, 0, 35, tzinfo=UTC),  # in the hour that will repeat
)
_LEVELS = (10, 24, 29, 31, 36, 50, 64, 69, 71, 76, 90)  # in % or °C; none equals a threshold
_LOW_THRESHOLDS, _HIGH_THRESHOLDS = (25, 30, 35), (65, 70, 75)
_BAD_READINGS = {"soil": (0, 4095), "temp": (None, None, 127)}
_DURATIONS_S = (3, 8, 20)


def generate_scenario(seed, step_count):
    return _ScenarioGenerator(random.Random(seed)).generate_scenario(step_count)


class _ScenarioGenerator:
    def __init__(self, rng):
        self.rng = rng
        self.start_time = int(rng.choice(_START_TIMES).timestamp())
        self.is_fahrenheit = rng.random() < 0.3
        self.sensors = rng.sample(("soil", "temp"), rng.randint(1, 2))
        self.sensors += ["door"] * (rng.random() < 0.25)
        self.levels = {name: rng.choice(_LEVELS) for name in self.sensors}
        names = rng.sample(("pump", "fan", "aerator"), rng.choice((1, 1, 2, 2, 3)))
        self.outputs = {name: self.generate_output(name) for name in names}
        self.rules = {f"r{i}": self.generate_rule(f"r{i}") for i in range(rng.randint(1, 4))}
        job_count = rng.choice((0, 0, 1, 2, 3))
        self.jobs = {f"j{i}": self.generate_job(f"j{i}") for i in range(job_count)}

    def generate_scenario(self, step_count):
        rng = self.rng
        records = [("device", self.build_sensor(name)) for name in self.sensors]
        for record_type, group in self.get_groups().items():
            records += [(record_type, fields) for fields in group.values()]
        inputs = {name: self.to_raw(name, level) for name, level in self.levels.items()}
        # Each scenario omits some kinds of step, so that the others build up long histories.
        weights = {
            generate: weight * rng.choice((0, 1, 1, 3))
            for generate, weight in (
                (self.generate_change, 6),
                (self.generate_spike, 3),
                (self.generate_chatter, 0.3),
                (self.generate_noisy_period, 0.3),
                (self.generate_dropout, 1),
                (self.generate_command, 4),
                (self.generate_hold, 0.7),
                (self.generate_edit, 2),
                (self.generate_clock_step, 1),
                (self.generate_cut, 1),
                (self.generate_interruption, 1.5),
            )
        } | {self.generate_wait: 1}
        steps = []
        while len(steps) < step_count:
            steps += rng.choices(list(weights), list(weights.values()))[0]()
        return {
            "settings": {"timezone": "", "timezone_rule": TIME_ZONE_RULE, "override_s": OVERRIDE_S},
            "unix_time": self.start_time,
            "inputs": inputs,
            "records": records,
            "steps": steps[:step_count],
        }

    def get_groups(self):
        return {"device": self.outputs, "rule": self.rules, "job": self.jobs}

    def select_fields(self, probability, **choices):
        return {
            field: self.rng.choice(values)
            for field, values in choices.items()
            if self.rng.random() < probability
        }

    # Records

    def build_sensor(self, name):
        if name == "soil":
            scale = [[3000, 0], [1000, 100]]
            fields = {"kind": "analog", "unit": "%", "scale": scale, "every_s": 2}
        elif name == "temp":
            fields = {"kind": "ds18b20", "valid": [self.to_unit(name, it) for it in (-20, 100)]}
            fields |= {"unit": "°F"} if self.is_fahrenheit else {}
        else:
            fields = {"kind": "button"}
        return {"name": name, "pin": 1} | fields

    def generate_output(self, name):
        record = {"name": name, "kind": "pwm" if name == "fan" else "switch", "pin": 2}
        if name == "aerator":
            record["safe"] = "on"
        if self.rng.random() < 0.5:
            record["max_off_s" if "safe" in record else "max_on_s"] = self.rng.choice((20, 45))
            record["rest_s"] = self.rng.choice((5, 15))
        return record | self.select_fields(0.12, max_daily_s=(160, 480), rest_s=(10,), ask=(True,))

    def to_unit(self, sensor, level):
        return level * 9 // 5 + 32 if sensor == "temp" and self.is_fahrenheit else level

    def to_raw(self, sensor, level):
        return {"soil": 3000 - 20 * level, "temp": level, "door": int(level > 50)}[sensor]

    def generate_value(self, output):
        return {"pump": "on", "aerator": "off", "fan": str(self.rng.randint(10, 99))}[output]

    def get_safe_value(self, output):
        return "on" if output == "aerator" else "off"

    def generate_local_time(self, max_minutes):
        """Return minutes since midnight, soon after the start by the start's UTC offset."""
        start = datetime.fromtimestamp(self.start_time, TIME_ZONE)
        return start.hour * 60 + start.minute + self.rng.randint(1, max_minutes)

    def generate_window(self):
        start = self.generate_local_time(20)
        minutes = (start, start + self.rng.choice((2, 5, 15)))
        return "time in " + "-".join(f"{it // 60 % 24:02}:{it % 60:02}" for it in minutes)

    def generate_thresholds(self, sensor, operator):
        """Return `when` and a matching `until`."""
        if sensor == "door":
            return "door == 1", "door == 0"
        low = self.to_unit(sensor, self.rng.choice(_LOW_THRESHOLDS))
        high = self.to_unit(sensor, self.rng.choice(_HIGH_THRESHOLDS))
        conditions = f"{sensor} < {low}", f"{sensor} > {high}"
        return conditions if operator == "<" else conditions[::-1]

    def generate_rule(self, name):
        rng, output = self.rng, self.rng.choice(list(self.outputs))
        sensor, *other_sensors = rng.sample(self.sensors, len(self.sensors))
        when, until = self.generate_thresholds(sensor, rng.choice("<>"))
        record = {"name": name, "when": when}
        record |= self.select_fields(0.35, until=(until,), for_s=(4, 12, 40))
        record |= self.select_fields(0.12, cooldown_s=(30, 90, 600))
        if (chance := rng.random()) < 0.12:
            record["when"] += " and " + self.generate_window()
        elif chance < 0.2 and other_sensors:
            record["when"] += " and " + self.generate_thresholds(other_sensors[0], "<")[0]
        elif chance < 0.3 and "until" not in record:
            record["when"] = self.generate_window()
        activate = f"{output} {self.generate_value(output)}"
        make_safe = f"{output} {self.get_safe_value(output)}"
        duration = f"{rng.choice(_DURATIONS_S)}s"
        shapes = (
            (5, {"then": [activate]}),
            (1, {"then": [activate], "after": [f"wait {duration}", make_safe]}),
            (2, {"then": [f"{activate} for {duration}"]}),
            (1, {"then": [activate, f"wait {duration}", make_safe]}),
            (1, {"then": [f"{activate} for {duration}"], "repeat_s": 30}),
            (4, {"then": [make_safe]}),
            (1, {"then": [make_safe], "for_s": 40}),
            (1, {"then": [f"{make_safe} for {duration}"]}),
        )
        record |= rng.choices([it[1] for it in shapes], [it[0] for it in shapes])[0]
        if rng.random() < 0.5:
            record["then"].insert(0, f"notify [{name}] a")
        return record

    def generate_job(self, name):
        """Each job sends a message, from which the reference learns that it has run."""
        rng, output = self.rng, self.rng.choice(list(self.outputs))
        hour, minute = divmod(self.generate_local_time(20), 60)
        schedule = rng.choice(
            (
                {"cron": f"{minute} {hour % 24} * * *"},
                {"cron": f"{minute} {hour % 24} * * *"},
                {"cron": "*/4 * * * *"},
                {"every_s": rng.choice((50, 130, 600))},
                {"in_s": rng.choice((10, 60, 300))},
            )
        )
        value = rng.choice((self.generate_value(output),) * 2 + (self.get_safe_value(output),))
        suffix = rng.choice(("", f" for {rng.choice(_DURATIONS_S)}s"))
        return {
            "name": name,
            "then": [f"notify [{name}] a", f"{output} {value}{suffix}"],
        } | schedule

    # Steps

    def build_step(self, kind, wait_s=None, **fields):
        wait_s = wait_s or self.rng.choice((1, 1, 1, 2, 3, 4, 6, 6, 11, 16, 25, 45))
        return {"kind": kind, "wait_s": wait_s} | fields

    def build_input(self, sensor, level, wait_s=None):
        return self.build_step("input", wait_s, sensor=sensor, raw=self.to_raw(sensor, level))

    def generate_wait(self):
        return [self.build_step("wait", self.rng.choice((20, 40, 70, 70, 320)))]

    def generate_change(self):
        sensor = self.rng.choice(self.sensors)
        self.levels[sensor] = self.rng.choice(_LEVELS)
        return [self.build_input(sensor, self.levels[sensor])]

    def generate_spike(self, pause_s=None):
        sensor = self.rng.choice(self.sensors)
        duration_s = self.rng.randint(1, 2) * (5 if sensor == "temp" else 2)
        return [
            self.build_input(sensor, 90 if self.levels[sensor] < 50 else 10, duration_s),
            self.build_input(sensor, self.levels[sensor], pause_s),
        ]

    def generate_chatter(self):
        return self.generate_spike(self.rng.choice((2, 5))) * self.rng.randint(3, 9)

    def generate_noisy_period(self):
        """Return spikes that end each run of an output before its limit."""
        return self.generate_spike(self.rng.choice((16, 35))) * 3

    def generate_dropout(self):
        sensor = self.rng.choice([name for name in self.sensors if name != "door"])
        steps = [
            self.build_step("input", sensor=sensor, raw=self.rng.choice(_BAD_READINGS[sensor]))
        ]
        steps += self.rng.choice((list, list, self.generate_command, self.generate_cut))()
        return [*steps, self.build_input(sensor, self.levels[sensor])]

    def generate_caller(self, *sources):
        return {
            "source": self.rng.choice(sources),
            "is_approved": self.rng.random() < 0.6,
            "answer_s": self.rng.choice((0, 0, 2, 9)),
        }

    def generate_command(self):
        output = self.rng.choice(list(self.outputs))
        activation = self.generate_value(output)
        value = self.rng.choice((activation, activation, self.get_safe_value(output), "auto"))
        for_s = 0 if value == "auto" else self.rng.choice((0, 0, 5, 18))
        text = f"/set {output} {value}" + f" for {for_s}s" * bool(for_s)
        caller = self.generate_caller("owner", "owner", "model", "unattended", "mqtt")
        return [
            self.build_step("set", output=output, value=value, for_s=for_s, text=text, **caller)
        ]

    def generate_hold(self):
        if self.rng.random() < 0.5:
            output = self.rng.choice(list(self.outputs))
            return [
                self.build_step("reset", source="owner", output=output, text=f"/reset {output}")
            ]
        generators = (self.generate_change, self.generate_command, self.generate_cut)
        return [
            self.build_step("safe", source="owner", text="/safe"),
            *self.rng.choice(generators)(),
            *self.rng.choice(generators)(),
            self.build_step("resume", source="owner", text="/resume"),
        ]

    def generate_clock_step(self):
        change_s = self.rng.choice((0, 0, 0, 7, 100, 500, 3300, -20, -200, -1000))
        return [self.build_step("clock", change_s=change_s)]

    def generate_interruption(self):
        """Cut the power just after something that a restart must not undo."""
        rng, output = self.rng, self.rng.choice(list(self.outputs))
        cut = [self.build_step("cut", trigger="now", off_s=1, keeps_clock=True)]
        if (chance := rng.random()) < 0.25:
            hold = self.build_step("safe", 1, source="owner", text="/safe")
            resume = self.build_step("resume", source="owner", text="/resume")
            return [hold, *cut, *self.generate_change(), resume]
        if chance < 0.5:
            value = self.get_safe_value(output)
            fields = {
                "output": output,
                "value": value,
                "for_s": 0,
                "text": f"/set {output} {value}",
            }
            return [self.build_step("set", 1, source="owner", **fields), *cut]
        return [self.generate_change()[0] | {"wait_s": rng.choice((6, 10))}, *cut]

    def generate_cut(self):
        rng = self.rng
        cut = {
            "trigger": rng.choice(("now", "now", "after_pin", "during_write", "after_write")),
            "off_s": rng.choice((1, 1, 5, 60, 700)),
            "keeps_clock": rng.random() < 0.7,
        }
        steps = [self.build_step("cut", **cut)]
        if not cut["keeps_clock"]:
            steps += rng.choice((self.generate_wait, self.generate_change))()
            steps.append(self.build_step("clock", change_s=0))
        return steps

    def generate_edit(self):
        rng = self.rng
        record_type = rng.choice(("rule",) * 4 + ("device",) + ("job",) * bool(self.jobs))
        group = self.get_groups()[record_type]
        name = rng.choice(list(group))
        action = rng.choice(("add",) * 5 + ("pause", "resume", "resume", "remove"))
        if record_type == "device":
            action, group[name] = "add", self.mutate_output(group[name])
        elif action == "add":
            group[name] = self.mutate_automation(group[name])
        fields = group[name] if action == "add" else {}
        edit = {"record_type": record_type, "action": action, "name": name, "fields": fields}
        caller = self.generate_caller("owner", "owner", "model", "unattended")
        return [self.build_step("edit", **edit, **caller)]

    def mutate_output(self, record):
        limit = "max_off_s" if "safe" in record else "max_on_s"
        changes = ({"pin": record["pin"] + 1}, {limit: self.rng.choice((20, 30, 45))})
        return record | self.rng.choice(changes)

    def mutate_automation(self, record):
        """Change a message, a threshold, or an action's value or duration."""
        rng, actions = self.rng, list(record["then"])
        change = rng.choice(("message", "threshold", "action"))
        first_term, *other_terms = record.get("when", "time").split(" and ")
        if change == "threshold" and not first_term.startswith("time"):
            when, until = self.generate_thresholds(*first_term.split()[:2])
            record = record | {"when": " and ".join([when, *other_terms])}
            return record | ({"until": until} if "until" in record else {})
        for index, action in enumerate(actions):
            verb, value, *suffix = action.split()
            if change == "message" and verb == "notify":
                actions[index] = action + "a"
            elif change == "action" and verb in self.outputs:
                value = self.generate_value(verb) if value.isdigit() else value
                suffix = suffix and ["for", f"{rng.choice(_DURATIONS_S)}s"]
                actions[index] = " ".join([verb, value, *suffix])
        return record | {"then": actions}
