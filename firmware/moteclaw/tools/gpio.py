"""Tools for direct pin access."""

from moteclaw.agent.tool import Tool, create_built_in_tool, param
from moteclaw.runtime import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.board.pins import Pins

_PIN = param("pin", int)
_FOR_S = param("for_s", float, "Then release the pin", required=False, minimum=0, maximum=86_400)


def tools(pins: "Pins") -> "list[Tool]":
    from moteclaw.board import gpio  # CPython cannot import this

    return [
        create_built_in_tool(
            "gpio_digital_write",
            "Set a pin HIGH (1) or LOW (0). The board's own light is the pin named LED.",
            partial(gpio.handle_write, pins),
            _PIN,
            param("level", (0, 1)),
            _FOR_S,
            takes_request=True,
        ),
        create_built_in_tool(
            "gpio_digital_read",
            "Read a pin, unchanged.",
            partial(gpio.read_digital, pins),
            _PIN,
            harmless=True,
        ),
        create_built_in_tool(
            "gpio_pwm_write",
            "Output PWM. duty 255 is fully on, and frequency is in Hz.",
            partial(gpio.handle_pwm, pins),
            _PIN,
            param("duty", int, minimum=0, maximum=255),
            param("frequency", int, minimum=1, maximum=40_000_000),
            _FOR_S,
            takes_request=True,
        ),
        # Not harmless: it switches off the pin's digital input and its pull.
        create_built_in_tool(
            "gpio_analog_read", "Read a voltage as 0-4095.", partial(gpio.read_analog, pins), _PIN
        ),
        create_built_in_tool(
            "gpio_pulse_in",
            "Time a pulse, waiting up to 100000 us.",
            partial(gpio.measure_pulse, pins),
            _PIN,
            param("state", (0, 1)),
            param("timeout_us", int, minimum=1),
            harmless=True,
        ),
    ]
