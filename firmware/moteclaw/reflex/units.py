"""Sensor units: their spellings, and conversion between °C, °F and K."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.kind import Kind
    from moteclaw.storage import Record


def parse_temperature_unit(unit: str) -> str:
    """Return "°C", "°F" or "K" for any spelling of one of them, or else ""."""
    word = unit.lower()
    for affix in "degrees degree deg ° º ˚ * . _ \xa0".split(" ") + [" "]:  # noqa: SIM905
        word = word.replace(affix, "")
    for spellings in (
        "°C c oc ℃ celsius celcius centigrade",
        "°F f of ℉ fahrenheit farenheit",
        "K k \u212a kelvin kelvins",
    ):
        if word in spellings.split():
            return spellings.split()[0]
    return ""


def is_same_unit(first: str, second: str) -> bool:
    return _normalize_unit(first) == _normalize_unit(second)


def _normalize_unit(unit: str) -> str:
    is_percent = unit.lower().replace(" ", "") in "% %rh rh rh% percent pct".split()  # noqa: SIM905
    return "%" if is_percent else parse_temperature_unit(unit) or unit.lower()


def convert_temperature(value: float, source_unit: str, target_unit: str) -> float:
    """Return `value` in `target_unit`. It is unchanged unless both are temperature units."""
    source, target = parse_temperature_unit(source_unit), parse_temperature_unit(target_unit)
    if not (source and target) or source == target:
        return value
    celsius = (value - 32) / 1.8 if source == "°F" else value - 273.15 * (source == "K")
    return round(celsius * 1.8 + 32 if target == "°F" else celsius + 273.15 * (target == "K"), 2)


def list_measures(kind: "Kind | type[Kind]") -> "tuple[tuple[str, str], ...]":
    """Return each measure's name and unit. The standard option `measure` implies two."""
    declaration = kind if isinstance(kind, type) else type(kind)
    if "measure" in declaration.options and not declaration.measures:
        return ("temperature", kind.unit), ("humidity", "%")
    return declaration.measures


def get_native_unit(record: "Record", driver: "Kind | type[Kind]") -> str:
    """Return the unit of the values that `driver.read` returns, or "" if it declares none."""
    for name, unit in list_measures(driver):
        if record.get("measure", name) == name:
            return unit
    return driver.unit


def converts_unit(record: "Record", driver: "Kind | type[Kind]") -> bool:
    """Return whether the device's readings are converted to another temperature unit."""
    source = parse_temperature_unit(get_native_unit(record, driver))
    target = parse_temperature_unit(record.get("unit", ""))
    return bool(source and target and source != target and "scale" not in record)


def build_scale(record: "Record", driver: "Kind") -> "tuple[float, ...]":
    """Return the flattened `(raw, value)` pairs of the record's scale or unit conversion."""
    points = sorted(record.get("scale", ()))
    if converts_unit(record, driver):
        units = get_native_unit(record, driver), record["unit"]
        points = [[convert_temperature(value, "°C", unit) for unit in units] for value in (0, 100)]
    return tuple(sum(points, []))  # noqa: RUF017
