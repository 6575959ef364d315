import json

from fakes import raises
from moteclaw import Tool, param, schema


def validate_argument(declaration, raw_value):
    tool = Tool("t", "", print, declaration)
    return schema.validate_arguments({declaration[0]: raw_value}, json.loads(tool.schema))[
        declaration[0]
    ]


def test_unambiguous_values_are_converted():
    for kind, raw_value, expected in (
        (int, "5", 5), (int, " 5 ", 5), (int, 5.0, 5), (int, "5.0", 5), (int, "-3", -3),
        (int, 9007199254740993, 9007199254740993),
        (float, "2.5", 2.5), (float, 2, 2.0), (str, 42, "42"), (str, " a ", " a "),
        (bool, True, True), (bool, "false", False), (bool, 1, True), (bool, "Off", False),
        ((0, 1), "HIGH", 1), ((0, 1), "low", 0), ((0, 1), True, 1), ((0, 1), "0", 0),
        ((2, 4), "4", 4), (("red", "blue"), " RED", "red"), (("a", "A"), "A", "A"),
        ([str], "a, b", ["a, b"]), ([str], '["a", "b"]', ["a", "b"]), (dict, {"a": 1}, {"a": 1}),
        ([[float]], [[1, "2"]], [[1.0, 2.0]]),
    ):  # fmt: skip
        value = validate_argument(param("x", kind), raw_value)
        assert value == expected and type(value) is type(expected), (kind, raw_value, value)


def test_invalid_values_are_rejected_with_expected_type():
    for kind, raw_value, expected_message in (
        (int, 5.5, "an integer"), (int, True, "an integer"), (int, "1_0", "an integer"),
        (int, "", "an integer"), (int, [4], "an integer"), (int, "0x10", "an integer"),
        (int, ".", "an integer"), (int, "e4", "an integer"),
        (int, "HIGH", "an integer"), (float, "nan", "a number"), (float, "1e999", "a number"),
        (str, {"a": 1}, "a string"), (str, True, "a string"), (bool, 2, "a boolean"),
        ((0, 1), 2, "one of 0, 1"), ((0, 1), "maybe", "one of 0, 1"), ((1, 2), True, "one of 1, 2"),
        (("red", "blue"), "green", "one of red, blue"), (("ab", "AB"), "Ab", "one of ab, AB"),
        ([int], ["a"], "an array, each item an integer"), ([int], "[1", "an array"),
        (dict, [], "an object"),
    ):  # fmt: skip
        with raises("x must be " + expected_message):
            validate_argument(param("x", kind), raw_value)


def test_number_out_of_range_is_rejected():
    duty = param("duty", int, minimum=0, maximum=255)
    assert validate_argument(duty, "255") == 255
    with raises("at least 0, at most 255; got 256"):
        validate_argument(duty, 256)


def test_led_is_accepted_as_pin_only_for_built_in_tools():
    declaration = json.loads(Tool("t", "", print, param("pin", int)).schema)
    assert schema.validate_arguments({"pin": "led"}, declaration, True) == {"pin": "LED"}
    assert schema.validate_arguments({"pin": "4"}, declaration, True) == {"pin": 4}
    with raises("must be an integer"):
        schema.validate_arguments({"pin": "D4"}, declaration, True)
    with raises("must be an integer"):
        schema.validate_arguments({"pin": "LED"}, declaration)


def test_missing_null_and_unknown_parameters_are_validated():
    tool = Tool("t", "", print, param("a", int), param("b", int, required=False))
    declaration = json.loads(tool.schema)
    assert schema.validate_arguments({"a": 1, "b": None}, declaration) == {"a": 1}
    with raises("a is required"):
        schema.validate_arguments({"a": None}, declaration)
    with raises("no parameter seconds", "a, b"):
        schema.validate_arguments({"a": 1, "seconds": 5}, declaration)
    with raises("JSON object"):
        schema.validate_arguments([1], declaration)


def test_schema_preserves_parameter_order_and_allows_no_parameters():
    tool = Tool("t", "", print, *[param(name, int) for name in ("z", "pin", "a", "level")])
    positions = [tool.schema.index(b'"%s":' % name) for name in (b"z", b"pin", b"a", b"level")]
    assert positions == sorted(positions)
    assert json.loads(Tool("t", "", print).schema) == {"type": "object", "properties": {}}


def test_invalid_declaration_raises_immediately():
    with raises("letters, digits"):
        Tool("gpio.write", "", print)
    for kind in (list, "string", (), (1, "a"), [], [int, str]):
        with raises("kind of x"):
            param("x", kind)
