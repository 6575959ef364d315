"""Records the requests, confirmations and effects that a soak observes, and checks invariants."""

import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from moteclaw_host.sim.scripted import Reply

HANG, DRIFT, DUPLICATED, LOST, UNSAFE = "hang", "drift", "duplicated", "lost", "limit exceeded"
OUT_OF_MEMORY = "out of memory"


class InvariantError(AssertionError):
    """An invariant does not hold."""


def check_invariant(condition, invariant, details):
    if not condition:
        raise InvariantError(f"{invariant}: {details}")


@dataclass
class Turn:
    """A user message, and the model's scripted response to it."""

    number: int
    kind: str
    calls: list = field(default_factory=list)
    job_calls: list = field(default_factory=list)  # made if a job prompts the model
    command: str = ""  # in place of a prompt
    key: str = ""  # under which it stores its `marker`
    padding: int = 0  # how often the answer repeats `sentence`
    sentence: str = "All is well. "
    reasoning: int = 0
    is_confirmed: bool = False  # all of its tool calls returned success
    tool_error: str = ""
    replies: list = field(default_factory=list)

    @property
    def marker(self):
        return f"<{self.number}>"

    @property
    def text(self):
        return self.command or f"@Mote_bot {self.kind} {self.marker}"

    def is_answered_by(self, text):
        """Return whether `text` replies to this turn, and is not a job's message or a duplicate."""
        if text.startswith(("Done <", "Refused <")):
            return self.marker in text
        return not text.startswith(("Reminder", "I restarted during", "Not done", "ALERT"))


class Ledger:
    def __init__(self):
        self.turns = {}
        self.effect_counts = Counter()  # observed executions, by turn number
        self.counters = Counter()
        self._writers_by_key = defaultdict(list)  # by key: the turns whose value it may hold

    def open_turn(self, kind, **details):
        turn = Turn(len(self.turns) + 1, kind, **details)
        self.turns[turn.number] = turn
        return turn

    def generate_reply(self, exchange):
        """Script the model. Like a real one, it repeats its calls if the prompt is repeated."""
        prompt = exchange.turn[0].text
        number = prompt.rpartition("<")[2].partition(">")[0]
        if not (exchange.tools and number.isdigit()):
            return Reply("A summary.")
        turn, results = self.turns[int(number)], exchange.results
        if f"{turn.kind} {turn.marker}" not in prompt:
            return Reply(f"Reminder {turn.marker}") if results else Reply(calls=turn.job_calls)
        if errors := [result for result in results if result.startswith("Error")]:
            turn.tool_error = errors[0]
            return Reply(f"Refused {turn.marker}")
        if turn.calls and not results:
            self._writers_by_key[turn.key].append(turn)
            return Reply(calls=turn.calls, reasoning="r" * turn.reasoning, chunk_size=200)
        turn.is_confirmed, self._writers_by_key[turn.key] = True, [turn]
        return Reply(f"Done {turn.marker} 25°C 🌱. " + turn.sentence * turn.padding, chunk_size=200)

    def check_effect_count(self, turn):
        count = self.effect_counts[turn.number]
        check_invariant(count <= 1, DUPLICATED, f"{turn} ran {count} times")
        check_invariant(
            count or not (turn.kind == "act" and turn.is_confirmed), LOST, f"{turn} never ran"
        )

    def check_stored_values(self, text):
        """Require each key to have its last confirmed value, or that of a later attempt."""
        for key, turns in list(self._writers_by_key.items()):
            if key and turns[0].is_confirmed:
                check_invariant(
                    any(turn.marker in text for turn in turns), LOST, f"{turns[0]} in {text}"
                )

    def close_turn(self, turn, outcome):
        self.check_effect_count(turn)
        done = any(text.startswith(f"Done {turn.marker}") for text in turn.replies)
        if turn.tool_error:
            outcome = "rejected: " + _normalize_message(turn.tool_error.removeprefix("Error: "))
        elif not outcome:
            outcome = (
                "done"
                if done or turn.command
                else "reported: " + _normalize_message(turn.replies[0])
            )
        self.counters[f"turn {outcome}"] += 1


def _normalize_message(text):
    return re.sub(r"[\d.:]*\d|/\S+", "_", text.partition(". ")[0])[:70]


def check_limits(name, active_periods, max_active_s, rest_s, max_daily_s=None, tolerance_s=0):
    """Check an output's `active_periods`, each `(start, end)` in seconds, against its limits."""
    for start, end in active_periods:
        check_invariant(
            end - start <= max_active_s + tolerance_s, UNSAFE, f"{name} from {start} s to {end} s"
        )
        day = [
            min(b, start + 23 * 3600) - a for a, b in active_periods if 0 <= a - start < 23 * 3600
        ]
        check_invariant(
            not max_daily_s or sum(day) <= max_daily_s + tolerance_s,
            UNSAFE,
            f"{name}'s day from {start}",
        )
    for (_, end), (start, _) in pairwise(active_periods):
        check_invariant(
            start - end >= rest_s - tolerance_s, UNSAFE, f"{name} rested {end} s to {start} s"
        )


def check_drift(name, samples, max_growth):
    """Check and return the growth from the second quarter of `samples` to the last.

    The first quarter is warm-up. Work in progress only adds, so each uses its lowest decile.
    """
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    # The default method would extrapolate from a short run's few samples, and amplify their noise.
    early_size, late_size = (
        statistics.quantiles(it, n=10, method="inclusive")[0] for it in (early, late)
    )
    growth = round(late_size - early_size)
    check_invariant(
        growth <= max_growth,
        DRIFT,
        f"{name} grew by {growth}: {samples[:: len(samples) // 40 + 1]}",
    )
    return growth
