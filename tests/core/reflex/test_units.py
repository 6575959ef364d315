"""The spellings of units, and conversion between them."""

import pytest

from moteclaw import Fault
from moteclaw.linux.sysfs_drivers import AnalogDriver, Ds18b20Driver, FileDriver
from moteclaw.parts import sht3x
from moteclaw.reflex import units


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("°F", "F|f|°F|° F|ºF|˚F|℉|degF|deg F|deg_f|Deg. F|degrees F|Fahrenheit|*F"),
        ("°C", "C|°C|ºC|℃|degC|Celsius|centigrade"),
        ("K", "K|°K|\u212a|kelvin"),
        ("", "|°|deg|degrees|%|uF|ft|kg|cf"),
    ],
)
def test_temperature_spellings(expected, spellings):
    assert {units.parse_temperature_unit(text) for text in spellings.split("|")} == {expected}


def test_conversion_between_each_pair_of_units():
    boiling_points = {"°C": 100, "°F": 212, "K": 373.15}
    for source, value in boiling_points.items():
        for target, expected in boiling_points.items():
            assert units.convert_temperature(value, source, target) == expected


def test_only_an_unscaled_temperature_is_converted():
    assert units.build_scale({"unit": "F"}, Ds18b20Driver) == (0, 32, 100, 212)
    assert not units.converts_unit({"unit": "C"}, Ds18b20Driver)
    assert not units.converts_unit({"unit": "F", "scale": [[0, 0], [1, 1]]}, Ds18b20Driver)
    assert not units.converts_unit({"unit": "F", "measure": "humidity"}, sht3x.Declaration)
    assert not units.converts_unit({"unit": "F"}, FileDriver)


def test_linux_adc_rails():
    driver = AnalogDriver(None, {})
    assert [raw for raw in (-5, 0, 700, 1023, 4095) if driver.is_at_rail(raw)] == [0, 1023, 4095]


def test_rules_file_may_give_an_analog_unit_ahead_of_calibration(mote):
    mote.set_input(35, 2000)
    mote.load_rules({"devices": [{"name": "soil", "kind": "analog", "pin": 35, "unit": "%"}]})
    mote.advance(1)
    assert "reads raw counts and not %" in mote.notices[-1]
    with pytest.raises(Fault, match="reads raw counts"):
        mote.call("device", action="add", name="tank", kind="analog", pin=32, unit="%")


def test_linux_adc_full_scale_is_no_rail_once_exceeded(tmp_path):
    (path := tmp_path / "in_voltage0_raw").write_text("2500")
    driver = AnalogDriver(None, {"path": str(path)})
    driver.read_value()
    assert [raw for raw in (0, 1023, 2047, 4095) if driver.is_at_rail(raw)] == [0, 4095]
