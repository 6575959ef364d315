"""Runs scenarios against the real engine, in the current directory, on CPython or MicroPython.

Each line of standard input is a scenario in JSON, and each line of output is its trace: a list of
`[time_s, kind, *arguments]` events. The reference has a `handle_<kind>` method for each kind.
"""

import io
import json
import os
import sys

from fake_hardware import FakeHardware
from virtual_system import Sleep, VirtualSystem

from moteclaw import storage
from moteclaw.commands.automation import run_automation_command
from moteclaw.errors import Fault
from moteclaw.reflex import editor, event_log
from moteclaw.reflex.engine import Engine
from moteclaw.reflex.manual_control import handle_set
from moteclaw.reflex.notification_queue import acknowledge_alerts
from moteclaw.reflex.records import create_proposal
from moteclaw.runtime import maybe_await
from moteclaw.storage import read_records

_TRACED_REPEATS = 3  # of one raw reading; later repeats cannot change a sensor's state
_REQUESTS = {
    "model": {"chat": "console", "text": "Go"},
    "unattended": {"unattended": True, "text": "Go"},
    "mqtt": {"unattended": True, "may_schedule": True, "sender": "mqtt"},
}


class PowerCut(BaseException):
    """Unwinds the running task. No handler in the engine catches it."""


class FakeAgent:
    safe_command_count = context_expires_at = 0

    def __init__(self):
        self.client = self.network = self

    async def wait_until_ready(self, with_clock):
        pass


class Call:
    """The `CallContext` and `CommandContext` of one step."""

    def __init__(self, driver, index, step):
        self._driver, self._index, self._step, self.agent = driver, index, step, driver.agent

    def get_engine(self):
        return self._driver.engine

    async def request_approval(self, question):
        self._driver.record("question", self._index, question)
        await Sleep(self._step["answer_s"] * 1000)
        return self._step["is_approved"]

    async def notify(self, text):
        pass


class Driver:
    """Runs one scenario. It is also the engine's `EngineContext` and its only channel."""

    def __init__(self, scenario):
        self.scenario, self.settings, self.channels = scenario, scenario["settings"], [self]
        self.system = VirtualSystem(scenario["unix_time"])
        self.inputs, self.trace = dict(scenario["inputs"]), []
        self.pending_cut, self.has_alert, self.resume_index = None, False, 0
        for module in (event_log, storage):
            module.open = self.open_file

    def run_scenario(self):
        self.boot_engine()
        changes = []
        for record_type, fields in self.scenario["records"]:
            name, _, record = create_proposal(
                self.engine, record_type, "add", fields["name"], fields
            )
            changes.append((name, record))
        editor.store_changes(self.engine, changes)
        self.trace[1] = self.build_records_event()
        self.advance_time(1)
        for index, step in enumerate(self.scenario["steps"]):
            self.system.spawn(self.run_step(index, step))
            self.advance_time(step["wait_s"])
        self.record("end")
        self.system.drop_tasks()
        return self.trace

    def boot_engine(self):
        self.agent, self.last_reads = FakeAgent(), {}
        self.record("boot", self.system.is_clock_set)
        self.trace.append(self.build_records_event())
        self.engine = Engine(self, lambda: FakeHardware(self))
        self.engine.reload_records()

    def advance_time(self, duration_s):
        """Run the engine for `duration_s`, not counting the time for which the power is off."""
        while True:
            end_time = self.system.now + duration_s
            try:
                self.system.run_until(end_time, self.mark_resume)
                return
            except PowerCut:
                cut, self.pending_cut = self.pending_cut, None
                duration_s = max(end_time - self.system.now, 1)
                self.record("cut", cut["trigger"])
                self.system.drop_tasks()
                self.system.now += cut["off_s"]
                self.system.is_clock_set &= cut["keeps_clock"]
                self.boot_engine()

    async def run_step(self, index, step):
        kind = step["kind"]
        if kind == "set":  # a command begins with a step, whose changes precede its result
            self.engine.run_step()
        self.record("step", index)
        self.record("readings", {sensor.name: sensor.read() for sensor in self.engine.sensors})
        if kind == "input":
            self.inputs[step["sensor"]] = step["raw"]
            if step["sensor"] == "door":  # the next poll would be a whole second later
                self.engine.request_step()
        elif kind == "clock":
            self.system.clock_offset += step["change_s"]
            self.system.is_clock_set = True
            self.engine.request_step()
        elif kind == "cut":
            self.pending_cut = step
            self.fire_trigger("now")
        elif kind != "wait":
            await self.run_request(index, step)
        if self.has_alert:  # an identical alert is not sent again until it is acknowledged
            self.has_alert = False
            acknowledge_alerts(self.engine)

    async def run_request(self, index, step):
        """Run a command or an edit. Its result precedes the pin changes that it causes."""
        call, error = Call(self, index, step), ""
        try:
            if step["kind"] == "edit":
                await self.run_edit(call, step)
            elif step["source"] == "owner":
                self.engine.apply_safe_command(step["text"])
                words = step["text"][1:].split()
                reply = run_automation_command(call, words[0], words[1:])
                while callable(reply):
                    reply = await maybe_await(reply())
            else:
                request = dict(_REQUESTS[step["source"]])
                await handle_set(call, request, step["output"], step["value"], step["for_s"])
        except Fault as fault:
            error = str(fault)
        except PowerCut:
            self.trace.insert(self.resume_index, [self.system.now, "interrupted", index])
            raise
        if step["kind"] == "edit":
            self.last_reads = {}
            self.trace.insert(self.resume_index, self.build_records_event())
        self.trace.insert(self.resume_index, [self.system.now, "result", index, error])

    async def run_edit(self, call, step):
        edit = editor.Edit(step["record_type"], step["action"], step["name"], step["fields"])
        if step["source"] == "owner":
            await editor.free_heap(self.engine)
            editor.edit_as_owner(self.engine, *edit)
        else:
            await editor.apply_edits(call, dict(_REQUESTS[step["source"]]), [edit])

    def record(self, *event):
        self.trace.append([self.system.now] + list(event))  # noqa: RUF005
        if event[0] in ("step", "readings", "question"):
            self.mark_resume()

    def mark_resume(self):
        self.resume_index = len(self.trace)

    def build_records_event(self):
        return [self.system.now, "records", list(read_records("rules.jsonl"))]

    def fire_trigger(self, trigger):
        if self.pending_cut and self.pending_cut["trigger"] == trigger:
            raise PowerCut

    def read_input(self, name):
        raw = self.inputs[name]
        last_raw, count = self.last_reads.get(name, (None, 0))
        count = count + 1 if raw == last_raw else 1
        if count <= _TRACED_REPEATS:
            self.last_reads[name] = raw, count
            self.record("read", name, raw)
        return raw

    def write_pin(self, name, value):
        self.record("pin", name, value)
        if name in self.engine.devices:
            self.fire_trigger("after_pin")

    def open_file(self, path, mode):
        if mode == "rb":  # MicroPython's `readline` would make a system call for each byte
            with open(path, mode) as file:
                return io.BytesIO(file.read())
        if mode == "ab":
            self.record("write", path)
        return open(path, mode)

    def commit_file(self, temporary_path, path):
        self.record("write", path)
        if self.pending_cut and self.pending_cut["trigger"] == "during_write":
            with open(temporary_path, "wb") as file:
                file.write(b'{"vers')
            raise PowerCut
        os.rename(temporary_path, path)
        if path == "rules.jsonl":  # the engine removes a finished one-off by itself
            self.record("stored", [record["name"] for record in read_records(path)])
        self.fire_trigger("after_write")

    async def notify(self, kind, text):
        self.has_alert = self.has_alert or text.startswith("ALERT")
        self.record("notice", text)

    def log_engine_error(self, message):
        self.record("error", message)

    def publish_event(self, event):
        if event[1:3] == ("rules", "failed"):
            self.record("error", event[3])


def main():
    while line := sys.stdin.readline():
        for name in os.listdir("."):
            os.remove(name)
        print(json.dumps(Driver(json.loads(line)).run_scenario()))


if __name__ == "__main__":
    main()
