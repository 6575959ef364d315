"""Finds which devices a record or a running operand depends on."""

from moteclaw.reflex.lexer import get_short_name, split_action, tokenize_expression
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from moteclaw.storage import Record


def list_read_words(record: "Record") -> "list[str]":
    """Return the tokens of all that `record` computes from readings, device names among them."""
    texts = [record.get(field, "") for field in ("when", "until", "inhibit", "expression")]
    for action in record.get("then", ()):
        verb, arguments = split_action(action)
        texts += [arguments] * (arguments.startswith("=") and verb not in ("notify", "alert"))
    return tokenize_expression(" , ".join(texts) + " ,")


def find_derived_sensors(path: str, name: str) -> "list[str]":
    """Return `name`, and each sensor in the rules file whose value can come from that device."""
    sources = [
        (get_short_name(record), list_read_words(record) + [record.get("backup")])
        for record in read_records(path)
        if "expression" in record or "backup" in record
    ]
    names = [name]
    for source_name in names:  # the list grows during iteration
        names += [it for it, words in sources if source_name in words and it not in names]
    return names


def expand_operands(operands: "Iterable[Any]") -> "list[Any]":
    """Return `operands`, and every device that an expression or a formula among them reads."""
    expanded = list(operands)
    for operand in expanded:  # the list grows during iteration
        expanded += [it for it in getattr(operand, "inputs", ()) if it not in expanded]
    return expanded
