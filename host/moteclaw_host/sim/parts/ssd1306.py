"""The simulated SSD1306 display."""

import random

from moteclaw.parts import font
from moteclaw_host.sim.parts.base import I2CPart

_WIDTH, _PAGE_COUNT = 128, 8
_ARGUMENT_COUNTS = dict.fromkeys(
    (0x20, 0x81, 0x8D, 0xA8, 0xAD, 0xD3, 0xD5, 0xD9, 0xDA, 0xDB), 1
) | {
    0x21: 2,
    0x22: 2,
}
_NO_EFFECT_COMMANDS = (0x2E, 0x81, 0xA4, 0xA6, 0xAD, 0xD5, 0xD9, 0xDB, 0xE3)
_HORIZONTAL_MODE, _PAGE_MODE = 0, 2
_CHARACTERS = {
    font.GLYPHS[index * font.GLYPH_BYTES :][: font.GLYPH_BYTES] + b"\0": character
    for index, character in enumerate([*map(chr, range(32, 127)), "°", "…"])
}


class SSD1306(I2CPart):
    """A display of 128 by `height` pixels, whose RAM is random at power-on.

    It is dark until its charge pump and the display are on. It has no scrolling or inversion.
    """

    def __init__(self, height: int = 64, address: int = 0x3C) -> None:
        super().__init__()
        self.height, self.address = height, address
        self.byte_count = self.longest_transfer_bytes = 0  # of what it has received

    def set_power(self, on: bool) -> None:
        self._ram = bytearray(random.Random(0).randbytes(_WIDTH * _PAGE_COUNT))
        self._is_on = self._is_mirrored_left = self._is_mirrored_up = False
        self._settings = {0x20: _PAGE_MODE, 0x8D: 0x10, 0xA8: 63, 0xD3: 0, 0xDA: 0x12}
        self._column = self._page = 0
        self._columns, self._pages = (0, _WIDTH - 1), (0, _PAGE_COUNT - 1)
        self._command = bytearray()

    @property
    def pixels(self) -> list[list[int]]:
        """The rows that are visible, from the top, with 1 for a lit pixel."""
        settings, rows = self._settings, range(self.height)
        if not (self.is_connected and self._is_on and settings[0x8D] & 4):
            return [[0] * _WIDTH for _ in rows]
        # A panel is wired for both mirrors. The wrong row count or pin layout scrambles its rows.
        is_matched = (settings[0xA8] + 1, bool(settings[0xDA] & 0x10)) == (
            len(rows),
            len(rows) > 32,
        )
        ram_rows = [((row if is_matched else 2 * row) + settings[0xD3]) % 64 for row in rows]
        columns = range(_WIDTH) if self._is_mirrored_left else range(_WIDTH - 1, -1, -1)
        return [
            [self._ram[row // 8 * _WIDTH + column] >> row % 8 & 1 for column in columns]
            for row in (ram_rows if self._is_mirrored_up else reversed(ram_rows))
        ]

    @property
    def lines(self) -> list[str]:
        """The visible text, without trailing blanks. A cell with no character is U+FFFD."""
        pixels, lines = self.pixels, []
        for top in range(0, self.height, 8):
            row = bytes(sum(pixels[top + y][x] << y for y in range(8)) for x in range(_WIDTH))
            starts = range(0, font.ROW_CHARACTERS * font.CELL_BYTES, font.CELL_BYTES)
            cells = [row[start : start + font.CELL_BYTES] for start in starts]
            lines.append("".join(_CHARACTERS.get(cell, "\ufffd") for cell in cells).rstrip())
        return "\n".join(lines).rstrip("\n").splitlines()

    def write(self, data: bytes) -> None:
        self.byte_count += len(data)
        self.longest_transfer_bytes = max(self.longest_transfer_bytes, len(data))
        while data:
            control, end = data[0], 2 if data[0] & 0x80 else len(data)  # the continuation bit
            for byte in data[1:end]:
                self._write_ram(byte) if control & 0x40 else self._receive_command_byte(byte)
            data = data[end:]

    def read(self, size: int) -> bytes:
        return bytes([0x40 * (not self._is_on)]) * size  # the status; the RAM cannot be read

    def _write_ram(self, byte: int) -> None:
        self._ram[self._page * _WIDTH + self._column] = byte
        if self._settings[0x20] == _PAGE_MODE:
            self._column = (self._column + 1) % _WIDTH
        elif self._column < self._columns[1]:
            self._column += 1
        else:
            self._column = self._columns[0]
            self._page = self._page + 1 if self._page < self._pages[1] else self._pages[0]

    def _receive_command_byte(self, byte: int) -> None:
        self._command.append(byte)
        command, *arguments = self._command
        if len(arguments) < _ARGUMENT_COUNTS.get(command, 0):
            return
        self._command = bytearray()
        if command == 0x20 and arguments[0] not in (_HORIZONTAL_MODE, _PAGE_MODE):
            raise NotImplementedError("the simulated SSD1306 has no vertical addressing")
        if command in self._settings:
            self._settings[command] = arguments[0]
        elif command < 0x10:
            self._column = self._column & 0x70 | command
        elif command < 0x20:
            self._column = self._column & 0x0F | (command & 7) << 4
        elif command == 0x21:
            self._column = arguments[0] % _WIDTH
            self._columns = self._column, arguments[1] % _WIDTH
        elif command == 0x22:
            self._page = arguments[0] % _PAGE_COUNT
            self._pages = self._page, arguments[1] % _PAGE_COUNT
        elif command in (0xA0, 0xA1):
            self._is_mirrored_left = command == 0xA1
        elif command in (0xC0, 0xC8):
            self._is_mirrored_up = command == 0xC8
        elif command in (0xAE, 0xAF):
            self._is_on = command == 0xAF
        elif command & 0xF8 == 0xB0:
            self._page = command & 7
        elif command not in (0x40, *_NO_EFFECT_COMMANDS):  # 0x40 is the default start line
            raise NotImplementedError(f"the simulated SSD1306 has no command {command:#x}")
