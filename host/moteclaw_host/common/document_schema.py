"""Validates the structure of stored JSON documents.

`moteclaw agent -m` uses this, and importing a library such as msgspec would add 8 ms to its start.
"""

from pathlib import Path
from typing import Any

from moteclaw_host.common import storage


def read_validated(path: Path, schema: dict[str, Any]) -> storage.Document:
    """Read like `storage.read_document`, but quarantine a file with a field of the wrong type.

    Any top-level field of `schema` may be absent.
    """
    document = storage.read_document(path)
    if all(_matches_schema(document[key], schema[key]) for key in schema.keys() & document.keys()):
        return document
    storage.quarantine_file(path)
    return {}


def _matches_schema(value: Any, schema: Any) -> bool:
    """A schema is a type, `[item_schema]`, `{field: schema}`, or `{str: schema}` for a mapping."""
    if isinstance(schema, list):
        return isinstance(value, list) and all(_matches_schema(item, schema[0]) for item in value)
    if not isinstance(schema, dict):
        return isinstance(value, schema)
    if not isinstance(value, dict):
        return False
    if str in schema:
        return all(_matches_schema(item, schema[str]) for item in value.values())
    return all(_matches_schema(value.get(key), field) for key, field in schema.items())
