"""The soak test of a real `moteclaw gateway`, in real time, with its home on a small tmpfs.

Each round sends a message to each of several groups at once, and ends when all have a reply.
"""

import contextlib
import errno
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path

import psutil

from moteclaw_host.node import config_editor
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.tools.memory import notes
from moteclaw_host.sim.scripted import ToolCall
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer
from soak import servers
from soak.ledger import HANG, LOST, UNSAFE, Ledger, Turn, check_drift, check_invariant
from support import workload
from support.environment import isolate_environment
from support.node import MOTECLAW, GatewayProcess
from support.polling import WaitTimeoutError, wait_until
from support.sysfs import write_hardware_file

OWNER, CHAT_COUNT = 1, 24
COMMANDS = ("/status", "/read", "/jobs", "/set pump on")
TURN_KIND_WEIGHTS = {"chat": 3, "act": 6, "note": 2, "write": 2, "remind": 0.5, "set": 0.2, "": 1}
MAX_ON_S = 1
LIMIT_TOLERANCE_S = 10  # allows for scheduling delays on a loaded machine
RECOVERY_TIMEOUT_S = 150  # from the last fault to the last answer
MAX_DRIFT_KB = 2048, 6144  # in a long run, and in one that is mostly warm-up
RATE_LIMIT_SETTINGS = (
    "limits.calls_per_hour",
    "autonomy.max_actions_per_hour",
    "autonomy.max_tokens_per_day",
)


class FakeSmartPlug(LoopbackServer):
    """A smart plug with no timer of its own."""

    on_since = None

    def __init__(self):
        self.on_durations_s = []
        super().__init__(_PlugHandler, tls=False)


class _PlugHandler(LoopbackHandler):
    def do_GET(self):
        plug, now = self.owner, time.monotonic()
        if self.path == "/on":
            plug.on_since = plug.on_since or now
        elif plug.on_since:
            plug.on_durations_s.append(now - plug.on_since)
            plug.on_since = None
        self.send_response_head(200, {"Content-Length": "0"})


class NodeSoak:
    def __init__(self, seed, stack):
        self.rng, self.ledger = random.Random(seed), Ledger()
        self.counters, self.event_log = self.ledger.counters, deque(maxlen=120)
        self._start, self._kill_lock = time.monotonic(), threading.Lock()
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.home, self.outside = directory / "disk", directory / "outside"
        for path in (self.home, self.outside):
            path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", self.home], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", self.home], check=True)
        isolate_environment(self.home)
        self.model = stack.enter_context(servers.FaultyModel(self.ledger.generate_reply))
        self.bot = stack.enter_context(servers.FaultyBotApi(self.model.authority))
        self.plug = stack.enter_context(FakeSmartPlug())
        for server in (self.model, self.bot):
            server.enable_faults(
                random.Random(self.rng.random()), self.counters, 0.15, self._kill_gateway
            )
        settings = self.model.get_settings(list(workload.PROTOCOLS.values())[seed % 3])
        settings |= self.bot.get_settings(OWNER) | dict.fromkeys(RATE_LIMIT_SETTINGS, 10**9)
        settings |= {"timezone": "UTC", "files.roots": [str(self.outside)], "limits.silence_s": 20}
        config_editor.update_settings("default", settings | {"limits.history_bytes": 8000})
        pump = {"name": "pump", "kind": "switch", "max_on_s": MAX_ON_S, "rest_s": 1}
        pump |= {f"url_{state}": f"{self.plug.origin}/{state}" for state in ("on", "off")}
        write_hardware_file(self.home, devices=[pump])
        self.is_disk_full = self._was_killed = False
        self._chats, self._reminders = {}, []
        self.gateway = GatewayProcess((), {})
        stack.callback(lambda: self.gateway.stop(9))

    def run(self, turn_count, report):
        """Alternate phases with kills and a phase without, in which memory drift is measured."""
        for fraction, has_kills, full_disk_probability in (
            (0.15, True, 0),
            (0.15, True, 0.9),
            (0.45, False, 0.15),
            (0.25, True, 0.15),
        ):
            end, samples = len(self.ledger.turns) + fraction * turn_count, []
            while len(self.ledger.turns) < end:
                if not samples or self.rng.random() < 0.5:
                    self._fill_disk(self.rng.random() < full_disk_probability)
                self._run_round(has_kills and self.rng.random() < 0.35)
                process = psutil.Process(self.gateway.process.pid)
                samples.append((process.memory_info().rss // 1024, process.num_fds()))
            self._fill_disk(False)
            self._check_stored_state(timeout_s=RECOVERY_TIMEOUT_S)
            text = f"{len(self.ledger.turns)} turns"
            if not has_kills and len(samples) >= 8:
                kilobytes, files = zip(*samples, strict=True)
                growth = check_drift("resident KB", kilobytes, MAX_DRIFT_KB[turn_count < 5000])
                text += f"; {kilobytes[-1]} KB resident, {growth} KB of drift"
                text += f", {check_drift('open files', files, CHAT_COUNT)} more open files"
            report(text)
        self.counters["active periods of the pump"] = len(self.plug.on_durations_s)
        self.counters["longest active period of the pump, ms"] = round(
            1000 * max(self.plug.on_durations_s, default=0)
        )

    # Rounds

    def _run_round(self, has_kill):
        rng, self._was_killed = self.rng, False
        for server, fraction in ((self.model, 0.6), (self.bot, 0.3)):
            if rng.random() < fraction:
                for fault in rng.choices(servers.FAULTS, k=rng.choice((1, 1, 2, 3))):
                    server.pending_faults += [None] * rng.randrange(6) + [fault]
        target = rng.choice((self.model, self.bot, None)) if has_kill else None
        if target:
            fault = rng.choice(("power cut before", "power cut after"))
            target.pending_faults += [None] * rng.randrange(CHAT_COUNT) + [fault]
        self.bot.accepts_acks = bool(target or not has_kill or rng.random() < 0.4)
        self._chats = {-1 - n: self._create_turn() for n in range(CHAT_COUNT)}
        for chat, turn in self._chats.items():
            self._log_event(f"to {chat}: {turn.text}")
            self.bot.write(OWNER, turn.text, chat)
        if has_kill and not target:
            time.sleep(rng.uniform(0, 0.25 if self.bot.accepts_acks else 1))
            self.counters["kill: at a random time"] += 1
            self.counters[
                "kill: before Telegram had an acknowledgement"
            ] += not self.bot.accepts_acks
            self._kill_gateway()
            self.bot.accepts_acks = True
        elif rng.random() < 0.03:
            self._simulate_outage(rng.uniform(0.1, 2))
        self._poll_until(
            lambda: self._is_answered() or self._is_loss_allowed(), "a reply to each message"
        )
        for server in (self.model, self.bot):
            server.pending_faults.clear()
        self._drain_replies()
        self._check_replies()

    def _create_turn(self):
        rng = self.rng
        (kind,) = rng.choices(list(TURN_KIND_WEIGHTS), list(TURN_KIND_WEIGHTS.values()))
        if not kind:
            return self.ledger.open_turn("command", command=rng.choice(COMMANDS))
        turn = self.ledger.open_turn(kind, padding=rng.choice((0, 3, 9, 40)))
        effect_call = ToolCall(
            "append_file", {"path": str(self.outside / "effects"), "content": turn.marker}
        )
        if kind == "act":
            turn.calls = [effect_call]
        elif kind == "note":  # a key for each chat, since chats do not wait for each other
            turn.key = f"note{turn.number % CHAT_COUNT}"
            turn.calls = [
                ToolCall("memory", {"action": "add", "key": turn.key, "text": turn.marker})
            ]
        elif kind == "write":
            turn.key = f"file{turn.number % CHAT_COUNT}.txt"
            turn.calls = [ToolCall("write_file", {"path": turn.key, "content": turn.marker})]
        elif kind == "set":
            turn.calls = [ToolCall("set_device", {"name": "pump", "value": "on"})]
        elif kind == "remind":
            job = {"action": "add", "message": f"Reminder {turn.marker}", "at_seconds": 1}
            turn.calls = [ToolCall("cron", job | {"deliver": rng.random() < 0.5})]
            turn.job_calls = [effect_call]
            self._reminders.append(turn)
        return turn

    def _is_answered(self):
        return all(turn.replies for turn in self._chats.values())

    def _is_loss_allowed(self):
        """Return whether a kill on a full disk may have lost messages, which could not be saved."""
        return self.is_disk_full and self._was_killed

    def _drain_replies(self):
        """Wait for the reply to a final /time. Replies are ordered, so none is then pending."""
        chat = -1 - CHAT_COUNT - len(self.ledger.turns)
        self._chats[chat] = marker = Turn(0, "command")
        self.bot.write(OWNER, "/time", chat)
        self._poll_until(lambda: marker.replies, "an answer to /time")
        del self._chats[chat]

    def _poll_until(self, condition, description, timeout_s=RECOVERY_TIMEOUT_S, invariant=HANG):
        """Poll the gateway until `condition` is true. A timeout violates `invariant`."""
        try:
            wait_until(lambda: self._poll_gateway() or condition(), timeout_s, interval_s=0.01)
        except WaitTimeoutError:
            unanswered = [turn for turn in self._chats.values() if not turn.replies]
            check_invariant(False, invariant, f"waited for {description}; unanswered: {unanswered}")

    def _poll_gateway(self):
        with self._kill_lock:
            status = self.gateway.process.poll()
        output = "".join(self.gateway.output)
        self.gateway.output.clear()
        check_invariant(
            "Traceback" not in output and status in (None, -9),
            HANG,
            f"the gateway failed: {output}",
        )
        if status:
            self._restart_gateway()
        on_since = self.plug.on_since
        on_s = (
            time.monotonic() - on_since
            if on_since
            else max(self.plug.on_durations_s[-3:], default=0)
        )
        check_invariant(
            on_s < MAX_ON_S + LIMIT_TOLERANCE_S, UNSAFE, f"the pump ran for {on_s:.1f} s"
        )
        for chat, text in self.bot.pop_sent_messages():
            self._log_event(f"from {chat}: {text[:160]}")
            if chat in self._chats and self._chats[chat].is_answered_by(text):
                self._chats[chat].replies.append(text)
            self._reminders = [t for t in self._reminders if f"Reminder {t.marker}" not in text]
        self.model.exchanges.clear()

    # Faults

    def _kill_gateway(self):
        with self._kill_lock:
            self.gateway.process.kill()
            self.gateway.process.wait()

    def _restart_gateway(self):
        """Restart the gateway as the systemd unit does."""
        self._log_event("killed")
        self._was_killed = True
        self.counters["kills"] += 1
        self.counters["kills on a full disk"] += self.is_disk_full
        self.gateway.stop(9)
        subprocess.run([MOTECLAW, "gateway", "safe"], check=True)
        check_invariant(not self.plug.on_since, UNSAFE, "the pump is on after `gateway safe`")
        self.gateway = GatewayProcess((), {})

    def _simulate_outage(self, seconds):
        self._log_event("the network is down")
        self.counters["network outage"] += 1
        for is_down in (True, False):
            for server in (self.model, self.bot):
                server.is_down = is_down
                if is_down:
                    server.drop_connections()
            time.sleep(seconds * is_down)

    def _fill_disk(self, is_disk_full):
        filler_path = self.home / "filler"
        self._log_event(f"the disk is full: {is_disk_full}")
        self.is_disk_full = is_disk_full
        if not is_disk_full:
            return filler_path.unlink(missing_ok=True)
        with filler_path.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    # Checks

    def _check_replies(self):
        self._count_effects()
        for turn in self._chats.values():
            self.ledger.close_turn(turn, "" if turn.replies else "interrupted on a full disk")
            self.counters["turns on a full disk"] += self.is_disk_full
            if turn in self._reminders and not turn.is_confirmed:
                self._reminders.remove(turn)
        check_invariant(
            not self.model.rejections + self.bot.rejections, HANG, "a request was invalid"
        )
        self._chats = {}
        if self._was_killed and not self.is_disk_full:
            self._check_stored_state()

    def _count_effects(self):
        with contextlib.suppress(FileNotFoundError):
            markers = (self.outside / "effects").read_text().replace(">", "").split("<")[1:]
            self.ledger.effect_counts = Counter(map(int, markers))

    def _check_stored_state(self, timeout_s=0):
        """Check the stored values. With `timeout_s`, also wait for jobs and pump to finish."""
        profile = Profile()
        with notes.open_store(profile) as store:
            texts = [path.read_text() for path in profile.workspace.glob("file*.txt")]
            texts += [
                note["text"] for n in range(CHAT_COUNT) if (note := store.find_note(f"note{n}"))
            ]
            self.ledger.check_stored_values("".join(texts))
        check_invariant(not list(self.home.rglob("*.kept")), LOST, "a file was damaged")
        if timeout_s:
            self._poll_until(lambda: not self._reminders, f"{self._reminders}", timeout_s, LOST)
            self._poll_until(
                lambda: not (jobs.list_jobs(profile) or self.plug.on_since), "jobs to end"
            )
            self._count_effects()
            for turn in self.ledger.turns.values():
                self.ledger.check_effect_count(turn)

    def _log_event(self, text):
        self.event_log.append(f"{time.monotonic() - self._start:8.2f} {text}")
