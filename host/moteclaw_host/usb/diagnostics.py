"""Health checks of a board on a serial port."""

from collections.abc import Iterator
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.usb import ports
from moteclaw_host.usb.link import Link


class CheckResult(NamedTuple):
    name: str
    is_ok: bool
    details: str


def run_self_checks(link: Link) -> list[CheckResult]:
    """Have the board check its WiFi, clock, model, Telegram and MQTT."""
    return [CheckResult(*row) for row in link.request("check")]


def run_board_checks(port: str | None) -> Iterator[CheckResult]:
    """Check the port and the firmware, and then run the board's self-checks."""
    stage, hint = "port", ""
    try:
        port = ports.select_port(port)
        with Link(port) as link:
            yield CheckResult(stage, True, port)
            stage, hint = "firmware", " Press its reset button, or run `moteclaw flash`."
            status = link.request("status")
            yield CheckResult(stage, True, f"moteclaw {status['moteclaw']} on {status['runtime']}")
            if reset_cause := status.get("reset_cause"):  # a user program reports none
                yield CheckResult("last restart", True, reset_cause)
            yield from run_self_checks(link)
    except Fault as fault:
        yield CheckResult(stage, False, " ".join(str(fault).split()) + hint)
