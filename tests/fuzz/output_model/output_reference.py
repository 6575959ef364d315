"""Bounds on the requests for one output, by "Priority" in docs/rules.md."""

from dataclasses import dataclass, field
from math import inf

from fuzz.output_model.records import OVERRIDE_S, SAFE_VALUES
from fuzz.output_model.rule_reference import MAX_EXTENSION_S, ActivatingRule

COMMAND, JOB_RUN, JOB_VALUE = "command", "job run", "job value"


@dataclass
class Request:
    """A command, a job's timed action, or the value that a job left."""

    kind: str
    source: str
    value: int
    created_at: int
    must_last_until: float  # it certainly exists before this time
    may_last_until: float
    duration_s: float  # with which it was created
    is_timed: bool = False  # it named its duration
    may_override: bool = False  # the owner made or approved it, so it outranks interlocks
    possible_holds: set = field(default_factory=set)  # the holds that may be older than it
    certain_holds: set = field(default_factory=set)  # those that certainly are

    def mark_uncertain(self):
        self.must_last_until = -inf


class OutputReference:
    def __init__(self, name):
        self.name, self.record, self.safe = name, {}, SAFE_VALUES[name]
        self.pin = self.safe
        self.rules, self.jobs, self.requests = [], [], []
        # A hold is a `(source, cause)` pair. The cause is "interlock", "job" or a rule's fault.
        self.must_holds, self.may_holds, self.interlock_sources = set(), set(), set()
        self.periods = []  # `(start, end)` of each finished active period
        self.active_since, self.now, self.tripped_at = None, 0, -inf
        self.ended_requests = []  # `(time, request)` for those that a restart could restore
        self.may_be_locked, self.cut_count = False, 0
        self.may_carry_s = 0  # of earlier runs that noise interrupted, into the active period

    def load_record(self, now, record):
        """A first limit measures the current active period from the time of the edit."""
        if self.is_active and not self.record.keys() & {"rest_s", "max_daily_s"}:
            self.active_since = now
        self.record = record

    @property
    def is_active(self):
        return self.pin != self.safe

    @property
    def max_active_s(self):
        return self.record.get("max_on_s") or self.record.get("max_off_s") or inf

    @property
    def is_guarded(self):
        return self.record.keys() > {"name", "kind", "pin"}

    @property
    def is_automated(self):
        return bool(self.rules) or any("at" not in job.record for job in self.jobs)

    @property
    def activating_rules(self):
        return [rule for rule in self.rules if isinstance(rule, ActivatingRule)]

    def get_requests(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def get_active_s(self, now):
        finished_s = sum(end - start for start, end in self.periods)
        return finished_s + (now - self.active_since if self.is_active else 0)

    def set_pin(self, now, value):
        if value != self.safe and not self.is_active:
            self.active_since, self.may_be_locked = now, False
        elif value == self.safe and self.is_active:
            self.periods.append((self.active_since, now))
            self.may_carry_s += now - self.active_since
            if self.may_carry_s >= self.max_active_s or self.may_be_exhausted(now):
                self.tripped_at = now
                for request in self.get_activations():
                    request.mark_uncertain()
        self.pin = value

    def may_be_exhausted(self, now):
        """Each power cut may count an eighth of the daily total as used."""
        daily_s = self.record.get("max_daily_s", inf)
        return daily_s < inf and self.get_active_s(now) >= daily_s * (1 - self.cut_count / 8) - 1

    def may_be_limited(self, now, booted_at):
        rest_s = self.record.get("rest_s", 0)
        last_end = max(self.periods[-1][1], booted_at) if self.periods else booted_at
        return now < last_end + rest_s or self.may_be_locked or self.may_be_exhausted(now)

    def get_activations(self):
        return [request for request in self.requests if request.value != self.safe]

    def remove_requests(self, should_remove):
        self.ended_requests += [
            (self.now, request)
            for request in filter(should_remove, self.requests)
            if request.value == self.safe or request.kind == JOB_VALUE
        ]
        self.requests = [request for request in self.requests if not should_remove(request)]

    def add_request(self, now, kind, source, value, duration_s, is_certain, may_override=False):
        if kind == COMMAND and not duration_s and self.is_automated:
            end = now + OVERRIDE_S
        else:
            end = now + duration_s if duration_s else inf
        for request in self.requests:
            if kind == COMMAND and request.kind != COMMAND and not self.is_automated:
                request.mark_uncertain()  # a command replaces what a one-off job left
        if kind != JOB_RUN:  # the model's request for the safe state may leave the owner's
            is_redundant = kind == COMMAND and source != "owner" and value == self.safe
            kept = [it for it in self.get_requests(kind) if is_redundant and it.value == value]
            self.clear_requests(kind, is_certain)
            self.requests += kept * is_certain
        request = Request(kind, source, value, now, end if is_certain else -inf, end, end - now)
        request.is_timed, request.may_override = bool(duration_s), may_override
        request.possible_holds, request.certain_holds = set(self.may_holds), set(self.must_holds)
        if kind != COMMAND and value != self.safe and now == self.tripped_at:
            request.mark_uncertain()
        self.requests.append(request)

    def clear_requests(self, kind, is_certain):
        for request in self.get_requests(kind):
            request.mark_uncertain()
        self.remove_requests(lambda request: is_certain and request.kind == kind)

    def limit_commands(self, now):
        """An edit that automates the output makes a command without a duration expire."""
        for request in self.get_requests(COMMAND) if self.is_automated else ():
            if request.duration_s == inf and request.value == self.safe:
                request.mark_uncertain()  # it only ended an earlier command
            if not request.is_timed:
                request.duration_s = OVERRIDE_S
                request.must_last_until = min(request.must_last_until, now + OVERRIDE_S)
                request.may_last_until = min(request.may_last_until, now + OVERRIDE_S)

    def handle_cut(self, now, saved_at):
        self.set_pin(now, self.safe)
        self.cut_count += 1
        self.remove_requests(lambda it: it.value != self.safe and it.kind != JOB_VALUE)
        for request in self.requests:
            is_saved = request.created_at <= (now - 1 if request.kind == COMMAND else saved_at)
            if request.kind == JOB_VALUE or not is_saved:
                request.mark_uncertain()
        for ended_at, request in self.ended_requests:  # the flash may still have it
            has_expired = ended_at >= request.may_last_until
            if ended_at > (now - MAX_EXTENSION_S if has_expired else saved_at):
                request.mark_uncertain()
                self.requests.insert(0, request)
        self.ended_requests = []

    def handle_boot(self, now):
        for request in self.requests:
            request.may_last_until = now + request.duration_s

    def update_holds(self, now):
        self.now = now
        if not self.is_active and all(rule.must_be_idle for rule in self.activating_rules):
            self.may_carry_s = 0
        must_holds, may_holds, interlock_sources = set(), set(), set()
        for rule in self.rules:
            is_interlock = rule.action.is_safe
            if rule.fault and (is_interlock or rule.fault != "clock"):
                must_holds.add((rule.name, rule.fault))
            if is_interlock and rule.must_hold(now):
                must_holds.add((rule.name, "interlock"))
            if is_interlock and rule.may_hold(now):
                may_holds.add((rule.name, "interlock"))
            if is_interlock:
                interlock_sources.add(rule.name)
        if self.requests:
            self.remove_requests(lambda request: now >= request.may_last_until)
            for request in self.requests:
                if request.kind == JOB_RUN and request.value == self.safe:
                    interlock_sources.add(request.source)
                    may_holds.add((request.source, "job"))
                    if now < request.must_last_until:
                        must_holds.add((request.source, "job"))
        self.must_holds, self.may_holds = must_holds, may_holds | must_holds
        self.interlock_sources = interlock_sources
        for request in self.get_activations():
            self._apply_holds(request)

    def _apply_holds(self, request):
        """Invariant 3: a hold that begins ends the earlier commands and job values."""
        request.possible_holds &= self.may_holds
        request.certain_holds &= self.must_holds
        if self.may_holds - request.certain_holds or (self.may_holds and request.kind != COMMAND):
            request.mark_uncertain()
        new_holds = self.must_holds - request.possible_holds
        if request.kind != JOB_RUN and any(it in ("interlock", "failed") for _, it in new_holds):
            self.remove_requests(lambda other: other is request)

    def select_interlocks(self, holds):
        """Return those of `holds` that outrank the rules and the model."""
        return {hold for hold in holds if hold[0] in self.interlock_sources}

    def get_possible_sources(self, now):
        """Return `(source, value)` for everything that may be activating the output."""
        sources = [(request, request.value) for request in self.get_activations()]
        for rule in self.activating_rules:
            sources += [(rule, value) for value in rule.get_possible_values(now)]
        return sources

    def get_required_value(self, now):
        """Return a source that certainly activates the output, and its value, or None."""
        may_be_held = self.select_interlocks(self.may_holds)
        if commands := self.get_requests(COMMAND):
            command = commands[-1]
            if any(other.value != command.value for other in commands):
                return None
            is_winner = command.source == "owner" or not may_be_held
            is_required = is_winner and now < command.must_last_until and command.value != self.safe
            return (command, command.value) if is_required else None
        if may_be_held:
            return None
        certain = [(it, it.value) for it in self.get_activations() if now < it.must_last_until]
        runs = [pair for pair in certain if pair[0].kind == JOB_RUN]
        runs += [(it, it.action.value) for it in self.activating_rules if it.is_requesting(now)]
        if runs:
            return max(runs, key=lambda pair: pair[1])
        is_uncontested = len(self.get_possible_sources(now)) == 1 and not self.may_holds
        return certain[0] if certain and is_uncontested else None
