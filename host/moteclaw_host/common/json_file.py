"""Parses hand-edited JSON files, with specific messages for common mistakes."""

import json
from typing import Any

from moteclaw import Fault


def parse_json(data: bytes, name: object, **options: Any) -> Any:
    """Parse `data` with `json.loads(**options)`. A `Fault` refers to the file as `name`."""
    try:
        return json.loads(data, **options)
    except json.JSONDecodeError as error:
        raise Fault(
            f"{name} is not valid JSON at line {error.lineno}: {_describe_syntax_error(error)}"
        ) from None
    except UnicodeError:
        raise Fault(f"{name} is not UTF-8. Save it again in that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise Fault(f"{name} is not valid JSON: {error}. Correct it there.") from None


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    """Return the cause and the fix for `error`, covering mistakes that editors hide."""
    previous_character, character = (
        error.doc[: error.pos].rstrip()[-1:],
        error.doc[error.pos : error.pos + 1],
    )
    if not error.doc.strip():
        return "it is empty. Fill it in, or delete it."
    if character in ("\u201c", "\u201d", "\u201e", "\u2018", "'"):
        return f'{character} is a curly or single quote. Use plain ones: ".'
    if character in ("/", "#"):
        return "JSON has no comments. Remove this one."
    if previous_character + character in (",]", ",}"):
        return f"a comma comes before {character}. Remove it."
    if not (character.isprintable() or character in "\t\r\n"):
        return f"it has the invisible character U+{ord(character):04X}. Type that line again."
    return f"{error.msg.removesuffix(' at')}. Correct it there."
