"""Callback types that several packages share."""

from collections.abc import Callable

ConfirmCallback = Callable[[str], bool]  # asks the user a yes-or-no question
