"""Drivers for the kernel's GPIO character device, which grants a line to one process at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

from moteclaw import Fault
from moteclaw.linux.driver import DeclaredDriver, InputDriver, OutputDriver
from moteclaw_host.common import extras


class LineDriver(DeclaredDriver):
    required_fields: tuple[str, ...] = ("chip", "line")
    line_request: Any = None

    @classmethod
    def validate_spec(cls, hardware: Any, spec: dict[str, Any]) -> None:
        import_gpiod()
        if not spec["chip"].startswith("/dev/") or not 0 <= spec["line"] < 65_536:
            raise Fault("chip is a path such as /dev/gpiochip0, and line is a number from 0.")

    @contextlib.contextmanager
    def acquire_line(self, **settings: Any) -> Iterator[Any]:
        """Yield the line request. An OSError releases it, as the chip may have been replugged."""
        gpiod, line = import_gpiod(), self.spec["line"]
        try:
            if self.line_request is None:
                config = {line: gpiod.LineSettings(**settings)}
                self.line_request = gpiod.request_lines(
                    self.spec["chip"], config, consumer="moteclaw"
                )
            yield self.line_request
        except ValueError:
            raise Fault(f"{self.spec['chip']} has no line {line}") from None
        except OSError:
            self.release_line()
            raise

    def release_line(self) -> None:
        request, self.line_request = self.line_request, None
        if request is not None:
            request.release()


class Switch(LineDriver, OutputDriver):
    def write_value(self, value: float) -> None:
        line_enums = import_gpiod().line
        level = line_enums.Value(self.apply_polarity(value))
        with self.acquire_line(
            direction=line_enums.Direction.OUTPUT, output_value=level
        ) as request:
            request.set_value(self.spec["line"], level)

    def close(self) -> None:
        super().close()
        self.release_line()


class Button(LineDriver, InputDriver):
    options, every_s, misses = ("active_low",), 0, 0
    max_raw_value = 1

    def read_value(self) -> float:
        line_enums = import_gpiod().line
        bias = line_enums.Bias.PULL_UP if self.spec.get("active_low") else line_enums.Bias.PULL_DOWN
        with self.acquire_line(direction=line_enums.Direction.INPUT, bias=bias) as request:
            return self.apply_polarity(request.get_value(self.spec["line"]).value)

    def close(self) -> None:
        self.release_line()


def import_gpiod() -> Any:
    try:
        import gpiod
    except ImportError:
        raise extras.create_missing_extra_error("gpio", "gpiod") from None
    return gpiod


DRIVERS: list[tuple[str, Any]] = [("switch", Switch), ("button", Button)]
