"""Conversion of a `Fault` to its message."""

from moteclaw import Fault


def call_catching_fault(action, /, *arguments, **keyword_arguments):
    try:
        return action(*arguments, **keyword_arguments)
    except Fault as fault:
        return str(fault)
