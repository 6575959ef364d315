"""Pairing codes and bearer tokens."""

import time

import pytest

from moteclaw_host.node.http import tokens


def test_pairing_code_expires_after_one_hour(monkeypatch):
    code, later = tokens.create_pairing_code(), time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert tokens.redeem_pairing_code(code) is None


@pytest.mark.parametrize(
    ("presented", "configured", "expected"),
    [("a", "a", True), ("a", "b", False), ("", "", False), ("\udcff", "a", False)],
)
def test_static_token_matches_only_if_equal_and_not_empty(presented, configured, expected):
    assert tokens.matches_static_token(presented, configured) is expected
