"""The `/pin` command, which calls the GPIO tools as the owner."""

from moteclaw.commands.status import format_status
from moteclaw.errors import Fault
from moteclaw.reflex.durations import parse_duration_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.commands.context import CommandContext

_PIN_HELP = (
    "/pin 4 reads a pin; also /pin 4 high, /pin 4 low for 10s, /pin 34 analog, /pin 4 pwm 128 1000"
)


async def run_pin_command(context: "CommandContext", arguments: "list[str]") -> str:
    """Read or set the pin that `arguments` name. Without arguments, list the pins."""
    if not arguments:
        return "\n".join(format_status(context, "pins_") + [_PIN_HELP])
    command, separator, duration_text = " ".join(arguments).lower().partition(" for ")
    pin, *action = command.split()
    for_s = parse_duration_ms(duration_text) / 1000 if separator else 0
    if action[-1:] == ["for"] or (for_s and action in ([], ["read"], ["analog"])):
        raise Fault(_PIN_HELP)
    if action in ([], ["read"]):
        result = await context.call_tool("gpio_digital_read", {"pin": pin})
    elif action == ["analog"]:
        result = await context.call_tool("gpio_analog_read", {"pin": pin})
    elif action[0] == "pwm" and len(action) in (2, 3):
        duty, frequency = (action[1:] + ["1000"])[:2]
        await context.call_tool(
            "gpio_pwm_write", {"pin": pin, "duty": duty, "frequency": frequency, "for_s": for_s}
        )
        result = f"PWM {duty}/255 at {frequency} Hz"
    elif len(action) == 1:
        await context.call_tool(
            "gpio_digital_write", {"pin": pin, "level": action[0], "for_s": for_s}
        )
        result = await context.call_tool("gpio_digital_read", {"pin": pin})
    else:
        raise Fault(_PIN_HELP)
    return f"Pin {pin.upper()} is {result}" + (
        f", and is released in {for_s:g} s." if for_s else "."
    )
