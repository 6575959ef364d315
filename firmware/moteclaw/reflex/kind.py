"""The base class of device drivers."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_COLOR = 0xFFFFFF  # the `highest` of an RGB output
ADC_NOISE = 40  # in counts of 4095: the offset and noise of a board's ADC


class Kind:
    """A driver. A sensor implements `read`; an output sets `highest` and implements `write`.

    A sensor with `measures` may implement `read_measures` instead, which returns a value for each.
    One instance then serves all devices of the part.
    """

    uses = ""  # the required pin capability: "read", "analog" or "write"; "" for no pin
    allowed_raw_use = ""  # what the GPIO tools may still do with its pins
    # The fields that it accepts besides the common ones: a tuple of standard ones, or a dict with
    # a JSON schema for each of its own and {} for each standard one.
    options: "Any" = ()
    measures: "tuple[tuple[str, str], ...]" = ()  # each name and unit. The first is the default
    addresses: "tuple[int, ...]" = ()  # that it can have on an I2C bus. The first is the default
    unit = ""  # of the values that `read` returns
    highest = 0  # an output takes values from 0 to this
    max_raw_value = 0  # if not 0, a sensor's raw readings are from 0 to this; 1 means binary
    every_s = 1  # the reading interval; 0 means continuous polling
    misses = 0  # consecutive failed readings allowed before the sensor counts as failed
    retry_s = 2  # the delay after a failed reading, if shorter than `every_s`
    high_rail = 0  # for an ADC, the lowest raw reading that counts as the supply rail
    problem = ""  # why an output's last write failed, for a driver that reports it itself
    is_setpoint = False
    can_share_pins = False  # with other devices of this kind, as one with `measures` can
    shared_part: "Any" = None  # the `SharedPart` of which it reads one measure
    save_state: "Any" = None  # an optional method, which is called before a planned restart

    def __init__(self, board: "Any", spec: "dict[str, Any]") -> None:
        """`spec` has the device's fields. An output must start at the value `spec["safe"]`."""

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "dict[str, Any]") -> None:
        """Raise Fault if `spec` is invalid. Called before the device is stored."""

    @classmethod
    def get_boot_level(cls, spec: "dict[str, Any]", safe: float) -> int:
        """Return the level that an output's pin gets at boot, before its driver is loaded."""
        return int((safe == cls.highest) != bool(spec.get("active_low")))

    def read(self) -> "Any":
        """Return a number, or return None or raise if there is no valid reading. May be async.

        The message of a Fault completes the sentence "The sensor ...".
        """

    def is_at_rail(self, raw: float) -> bool:
        """Return whether an ADC reads `raw` when its input is at ground or at the supply."""
        return self.high_rail > 0 and not ADC_NOISE < raw < self.high_rail

    def write(self, value: float) -> None:
        """Set the output to `value`. Must return quickly, and should not allocate."""

    def close(self) -> None:
        """Release the hardware, leaving it in a state that persists after the firmware stops."""
