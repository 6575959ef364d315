"""Tracks each turn's write requests, so that none is sent twice."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

lazy from moteclaw_host.node.agent.conversation import Conversation


@dataclass
class TurnState:
    completed_requests: set[str] = field(default_factory=set)  # by approval question
    has_unknown_outcome: bool = False  # a write may or may not have taken effect


_turn_states: WeakKeyDictionary[object, TurnState] = WeakKeyDictionary()


def get_turn_state(conversation: Conversation) -> TurnState:
    runner = conversation.active_runner
    return _turn_states.setdefault(runner, TurnState()) if runner else TurnState()
