"""Passes the arithmetic in a call on to the engine, with each device by its stored name."""

from moteclaw.control.devices import DeviceTable
from moteclaw.control.tokens import is_in
from moteclaw.reflex.expression_parser import format_expression
from moteclaw.reflex.lexer import tokenize_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.control.devices import Inventory


def is_arithmetic(text: str, inventory: "Inventory") -> bool:
    """Return whether `text` computes a value from a device. A hyphen within a name does not."""
    for word in text.split():
        if word.replace("-", "_") in inventory.aliases:
            text = text.replace(word, word.replace("-", "_"))
    words, table = tokenize_expression(text), DeviceTable(inventory)
    has_operator = False
    for previous, word in zip(["("] + words, words):
        has_operand = previous == ")" or previous[:1].isalpha() or previous[-1:].isdigit()
        is_call = word == "(" and is_in(previous, "change abs min max dew_point")
        has_operator = has_operator or is_call or (is_in(word, "+ - * /") and has_operand)
    return has_operator and any([word[:1].isalpha() and table.pop_device([word]) for word in words])


def resolve_names(text: str, inventory: "Inventory") -> str:
    """The engine reports a word that is neither a device nor a function."""
    words, table = tokenize_expression(text), DeviceTable(inventory)
    for index, word in enumerate(words):
        is_name = word[:1].isalpha() and words[index + 1 : index + 2] != ["("]
        if is_name and (name := table.pop_device([word])):
            table.require_stored(name)
            words[index] = name
    return format_expression(" ".join(words))
