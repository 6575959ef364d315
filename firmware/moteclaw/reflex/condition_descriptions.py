"""Describes a condition in words."""

from moteclaw.reflex.conditions import tokenize_operands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.lexer import Devices


def describe_condition(text: str, devices: "Devices") -> str:
    meanings = "<:is below|<=:is at most|>:is above|>=:is at least|==:is|=:is|!=:is not|in:is in"
    operator_phrases = dict([pair.split(":") for pair in meanings.split("|")])
    tokens, devices = tokenize_operands(text, devices)
    tokens = ["", ""] + tokens + [""]
    phrases = []
    for index in range(2, len(tokens) - 1):
        word, subject = tokens[index], devices.get(tokens[index - 2])
        if word.startswith("time "):  # a comparison with sunrise or sunset
            word = " ".join([operator_phrases.get(part, part) for part in word.split()])
        elif word in devices:
            is_alone = tokens[index - 1] not in operator_phrases
            word += " is on" * (is_alone and tokens[index + 1] in ("", ")", "and", "or"))
        elif subject and tokens[index - 1] in operator_phrases and word[-1:].isdigit():
            word += (" " + subject.unit) * (tokens[index + 1] != subject.unit.lower())
        elif word == "failed" and tokens[index - 1] != "is":
            word = "has failed"
        phrases.append(operator_phrases.get(word, word).strip())
    if len(phrases) == 3 and (phrases[0], phrases[2]) == ("not", "has failed"):
        return phrases[1] + " has a reading"
    return " ".join(phrases).replace("( ", "(").replace(" )", ")")
