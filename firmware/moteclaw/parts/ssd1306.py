"""The SSD1306 OLED display, which shows lines of text with readings in them.

It has no frame buffer. As a device it is a sensor whose value is the number of its lines.
"""

from binascii import crc32

from moteclaw.errors import Fault
from moteclaw.parts.font import ROW_BYTES, ROW_CHARACTERS, render_row
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.descriptions import render_template
from moteclaw.reflex.kind import Kind
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

_COMMANDS, _DATA = 0x00, 0x40  # the first byte of a transfer
_DISPLAY_OFF, _DISPLAY_ON, _SET_PAGE, _NO_OPERATION = 0xAE, 0xAF, 0xB0, 0xE3
_CHUNK_BYTES = 64  # 7 ms at 100 kHz
_REPAINT_MS = 60_000  # the display cannot be read, so only a repaint corrects noise or a brownout
_MAX_TEMPLATE_CHARACTERS = 80  # of one line


class Declaration(Kind):
    addresses = (0x3C, 0x3D)
    unit, every_s, misses = "lines", 5, 2
    options = {  # noqa: RUF012
        "lines": {
            "type": "array",
            "items": {"type": "string"},
            "is_template": True,
            "description": 'Up to 8 of 21 characters, such as "Air {temp}"',
        },
        "height": {"type": "integer", "enum": (32, 64), "default": 64},
    }

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        template = "\n".join(spec["lines"])
        return Driver(open_i2c_device(spec), spec["engine"], template, spec["height"] // 8)

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "Record") -> None:
        if len(spec["lines"]) > spec["height"] // 8:
            raise Fault(f"A display of height {spec['height']} has {spec['height'] // 8} lines.")
        for number, line in enumerate(spec["lines"], 1):
            data = line.replace("°", "o").encode()
            if data and not 32 <= min(data) <= max(data) < 127:
                raise Fault(f"Line {number} can have only printable ASCII characters and °.")
            if len(data) > (_MAX_TEMPLATE_CHARACTERS if "{" in line else ROW_CHARACTERS):
                raise Fault(f"Line {number} is too long. A line shows {ROW_CHARACTERS} characters.")


class Driver(Kind):
    row_checksums: "Any" = ()  # of the text on the display, or empty if that is unknown
    repainted_at: "Any" = 0

    def __init__(
        self, device: "I2CDevice", engine: "Engine", template: str, row_count: int
    ) -> None:
        self.i2c_device, self.engine = device, engine
        self.text_template, self.row_count = template, row_count

    async def read(self) -> int:
        try:
            await refresh_display(self)
        except MemoryError:  # during a request's peak. The next refresh catches up
            pass
        return self.text_template.count("\n") + 1

    def close(self) -> None:
        """Turn the display off, or its last readings would look current."""
        device = self.i2c_device
        try:
            device.i2c_bus.writeto(device.address, bytes((_COMMANDS, _DISPLAY_OFF)))
        except OSError:
            pass


async def refresh_display(driver: Driver) -> None:
    """Send the rows whose text has changed. Raises Fault if the display does not respond."""
    transfer_bytes, now = driver.i2c_device.transfer_bytes, system.ticks_ms()
    old_checksums, checksums, driver.row_checksums = driver.row_checksums, [], ()
    try:
        await transfer_bytes((_COMMANDS, _NO_OPERATION))
        if not (old_checksums and 0 <= system.ticks_diff(now, driver.repainted_at) < _REPAINT_MS):
            old_checksums, driver.repainted_at = (), now
            await transfer_bytes(_build_setup_commands(driver.row_count))
        lines = render_template(driver.engine, driver.text_template).split("\n")
        for page, line in enumerate((lines + [""] * 8)[: driver.row_count]):
            checksums.append(crc32(line.encode()) >> 2)
            if not old_checksums or old_checksums[page] != checksums[page]:
                await transfer_bytes((_COMMANDS, _SET_PAGE | page, 0x00, 0x10))  # and column 0
                row = render_row(line)
                for start in range(0, ROW_BYTES, _CHUNK_BYTES):
                    await transfer_bytes(bytes((_DATA,)) + row[start : start + _CHUNK_BYTES])
        if not old_checksums:  # only now, because its RAM is random at power-on
            await transfer_bytes((_COMMANDS, _DISPLAY_ON))
    except OSError:
        raise Fault("is a display that does not respond")
    driver.row_checksums = checksums


def _build_setup_commands(row_count: int) -> "tuple[int, ...]":
    return (
        (_COMMANDS, 0x2E, 0xA4, 0xA6)  # no scrolling; show the RAM; not inverted
        + (0xD5, 0x80, 0xD9, 0xF1, 0xDB, 0x30)  # clock, pre-charge period and VCOMH level
        + (0xA8, row_count * 8 - 1, 0xDA, 0x12 if row_count == 8 else 0x02)  # the panel's rows
        + (0xD3, 0x00, 0x40, 0xA1, 0xC8)  # no offset; the origin is at the top left
        + (0x20, 0x02, 0x81, 0x7F, 0x8D, 0x14)  # page addressing; half contrast; charge pump on
    )
