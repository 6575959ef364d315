"""Abstracts the differences between MicroPython and CPython.

`system` is the `micro` or the `cpython` module. Both have the same interface.
"""

import sys

from moteclaw.runtime.awaitables import maybe_await  # noqa: F401

MICROPYTHON = sys.implementation.name == "micropython"  # mypy checks both values

if MICROPYTHON:
    from moteclaw.runtime import micro as system
else:
    from moteclaw.runtime import cpython as system  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING or not MICROPYTHON:
    from functools import partial  # type: ignore[import-not-found]
else:
    from moteclaw.runtime.micro import partial  # noqa: F401
