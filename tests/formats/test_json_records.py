from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest

from moteclaw_host.common.json_records import Key, decode_record, encode_record


@dataclass
class Counter:
    failure_count: Annotated[int, Key("setbacks")]
    updated_at: Annotated[float, Key("at")] = 0


class Point(NamedTuple):
    row_index: Annotated[int, Key("line")]


@dataclass
class MissingKey:
    count: int


@dataclass
class DuplicateKey:
    first: Annotated[int, Key("count")]
    second: Annotated[int, Key("count")]


@pytest.mark.parametrize(
    ("record", "members"),
    [(Counter(2, 1.5), {"setbacks": 2, "at": 1.5}), (Point(3), {"line": 3})],
)
def test_keys_are_independent_of_attribute_names(record, members):
    assert list(encode_record(record).items()) == list(members.items())
    assert decode_record(type(record), members) == record


def test_absent_key_gets_the_default():
    assert decode_record(Counter, {"setbacks": 2}) == Counter(2, 0)


@pytest.mark.parametrize("members", [{}, {"failure_count": 2}, {"setbacks": 2, "other": 1}])
def test_unknown_or_missing_required_key_raises_type_error(members):
    with pytest.raises(TypeError):
        decode_record(Counter, members)


@pytest.mark.parametrize("record", [MissingKey(1), DuplicateKey(1, 2)])
def test_field_without_a_unique_key_raises_value_error(record):
    with pytest.raises(ValueError, match="one unique Key"):
        encode_record(record)
