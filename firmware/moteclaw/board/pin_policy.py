"""The policy for which pins allow which uses."""

from moteclaw.errors import Fault
from moteclaw.runtime.board_profile import load_board_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LED = "LED"
PIN_USES = ("read", "write", "analog")


def get_pin_capabilities(settings: "dict[str, Any]") -> "tuple[dict[str, Any], dict[str, Any]]":
    """Return `(usable pins by use, chip properties)` for this board and `settings`."""
    board_profile = load_board_profile()
    policy = PinPolicy(board_profile, settings["pins.allow"], settings["pins.opt_in"])
    chip = {
        key: board_profile["pins"].get(key)
        for key in ("led", "neopixel", "output_enable_register", "adc_high_rail")
    }
    if (led := settings["pins.led"]) not in (None, chip["led"]):
        if reason := PinPolicy(board_profile, None, settings["pins.opt_in"]).get_rejection_reason(
            led, "write"
        ):
            raise Fault(f"pins.led is pin {led}, which {reason}.")
        chip["led"] = led
    if (led_kind := settings["pins.led_kind"]) and chip["led"] != LED:
        chip["neopixel"] = led_kind == "neopixel"
    if register := board_profile["pins"].get("pad_register"):  # see `rp2350`
        chip["pads"] = {gpio: register + 0x3000 + 4 * gpio for gpio in board_profile["pins"]["all"]}
    return {use: policy.list_usable_pins(use) for use in PIN_USES}, dict(**chip)


def create_pin_fault(settings: "dict[str, Any]", pin: "int | str", use: str) -> Fault:
    return PinPolicy(
        load_board_profile(), settings["pins.allow"], settings["pins.opt_in"]
    ).create_fault(pin, use)


class PinPolicy:
    """`allow` restricts the usable pins to those listed; `opt_in` enables pins that are risky."""

    def __init__(self, profile: "dict[str, Any]", allow: "Any", opt_in: "Any") -> None:
        self._board_name, self._pins, self._opt_in = profile["name"], profile["pins"], opt_in
        self._allow = allow and [str(pin).upper() for pin in allow]
        known = [str(pin) for pin in self._pins["all"]] + [LED]
        for pin in list(self._allow or ()) + list(opt_in):
            if str(pin) not in known:
                raise Fault(
                    f"pins.allow or pins.opt_in lists pin {pin}, which does not exist on "
                    f"{self._board_name}. Remove it from that setting."
                )

    def list_usable_pins(self, use: str) -> "tuple[int | str, ...]":
        return tuple(
            pin for pin in self._pins["all"] + [LED] if not self.get_rejection_reason(pin, use)
        )

    def create_fault(self, pin: "int | str", use: str) -> Fault:
        usable = ", ".join([str(pin) for pin in self.list_usable_pins(use)]) or "none"
        return Fault(
            f"Pin {pin} {self.get_rejection_reason(pin, use)}. Pins that would work: {usable}."
        )

    def get_rejection_reason(self, pin: "int | str", use: str) -> str:
        pins = self._pins
        if pin != LED and pin not in pins["all"]:
            return f"does not exist on {self._board_name}"
        for reason, listed_pins in pins["never"].items():
            if pin in listed_pins:
                return reason
        if use == "write" and pin in pins["input_only"]:
            return "is input only"
        if use == "analog" and pin not in pins["analog"]:
            return "has no analog input that works alongside WiFi"
        if self._allow is not None and str(pin) not in self._allow:
            return "is not in the owner's pins.allow"
        for reason, listed_pins in pins["opt_in"].items():
            if pin in listed_pins and pin not in self._opt_in:
                return f"{reason}, so the owner must first add it to pins.opt_in"
        return ""


def is_inverted_led(settings: "dict[str, Any]", pin: object) -> bool:
    """Return whether `pin` names the LED, and a low level lights it."""
    return pin == LED and settings["pins.led_kind"] == "active_low"
