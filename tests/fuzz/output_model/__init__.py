"""A model-based property test of the output invariants in docs/safety.md.

`generator` makes scenarios. `driver` runs them against the real engine, on either interpreter, and
prints a trace. `reference` replays a trace with state of its own, which follows the docs and uses
no engine code, and each module in `checkers` compares the two for one invariant.
"""
