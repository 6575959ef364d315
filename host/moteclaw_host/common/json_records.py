"""Converts dataclasses and named tuples to and from JSON objects, with explicit keys.

Each field declares its key, as in `count: Annotated[int, Key("count")]`, so renaming an attribute
cannot change a stored file. Values are neither copied nor converted, so a record that is decoded
and encoded again serialises to the same bytes.
"""

import functools
from collections.abc import Mapping
from typing import Any, get_type_hints


class Key(str):
    """The name of a field in JSON."""


def encode_record(record: object) -> dict[str, Any]:
    """Return the fields of `record` by key, in declaration order."""
    record_type: type = type(record)
    return {key: getattr(record, name) for key, name in _map_attributes(record_type).items()}


def decode_record[Record](record_type: type[Record], members: Mapping[str, Any]) -> Record:
    """Create a `record_type` from `members`. An absent key gets its field's default.

    Raises TypeError for an unknown key, or for an absent key whose field has no default.
    """
    cache_key: type = record_type
    attributes = _map_attributes(cache_key)
    try:
        arguments = {attributes[key]: value for key, value in members.items()}
    except KeyError as error:
        raise TypeError(f"{record_type.__name__} has no field with the key {error}.") from None
    return record_type(**arguments)


@functools.cache
def _map_attributes(record_type: type) -> dict[str, str]:
    """Return the attribute name for each key of `record_type`."""
    attributes: dict[str, str] = {}
    for name, annotation in get_type_hints(record_type, include_extras=True).items():
        keys = [item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, Key)]
        if len(keys) != 1 or keys[0] in attributes:
            raise ValueError(
                f"{record_type.__name__}.{name} must be annotated with one unique Key; got {keys}."
            )
        attributes[str(keys[0])] = name
    return attributes
