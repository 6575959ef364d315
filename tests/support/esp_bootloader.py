"""A fake ESP32 on a pseudo-terminal: the ROM bootloader, its stub, and a minimal REPL.

The protocol follows Espressif's "Serial Protocol" page. A pseudo-terminal has no reset lines, so
a SLIP frame always reaches the bootloader and any other byte reaches the firmware.
"""

import functools
import hashlib
import operator
import os
import select
import struct
import threading
import tty
import zlib

import littlefs

CHIPS = {  # image id, SPI registers, their data register, UART divider, bootloader offset
    "ESP32": (0, 0x3FF42000, 0x80, 0x3FF40014, 0x1000),
    "ESP32-S3": (9, 0x60002000, 0x58, 0x60000014, 0),
    "ESP32-C3": (5, 0x60002000, 0x58, 0x60000014, 0),
    "ESP32-C6": (13, 0x60003000, 0x58, 0x60000014, 0),
}
SECTOR_SIZE = 4096
PSRAM_EFUSES = {  # by part number: the chip, and its eFuse words by address
    "ESP32-D0WDR2-V3": ("ESP32", {0x3FF5A00C: 7 << 9}),
    "ESP32-PICO-V3-02": ("ESP32", {0x3FF5A00C: 6 << 9}),
    "ESP32-S3R2": ("ESP32-S3", {0x60007054: 2 << 3 | 1 << 7}),
    "ESP32-S3R8": ("ESP32-S3", {0x60007054: 1 << 3 | 1 << 7}),
}


def build_littlefs_image(files, size):
    """Return a file system of `size` bytes, with the geometry that MicroPython uses on an ESP32."""
    filesystem = littlefs.LittleFS(
        block_size=SECTOR_SIZE,
        block_count=size // SECTOR_SIZE,
        read_size=32,
        prog_size=32,
        cache_size=128,
    )
    for path, data in files.items():
        filesystem.makedirs(os.path.dirname("/" + path), exist_ok=True)
        with filesystem.open(path, "wb") as file:
            file.write(data)
    return bytes(filesystem.context.buffer)


class CommandRejectedError(Exception):
    """The bootloader responds with an error status."""


class FakeEspBootloader:
    """`running` is the identity that MicroPython reports, or None. A write sets it to `flashed`."""

    def __init__(self, chip="ESP32", flash_mb=4, running=None, flashed=None, efuses=()):
        self.chip, self.running, self.flashed = chip, running, flashed
        self.flash = bytearray(b"\xff" * (flash_mb << 20))
        self.writes = []  # (offset, size)
        self.violations = []
        self.on_bootloader = lambda: None
        self.on_write = lambda: None
        # If set, esptool's reset disconnects this USB device and calls it, as on an ESP32-S3.
        self.on_reenumeration = None
        self.ignored_repl_requests = 0  # the number of raw REPL requests to ignore
        self._id, self._spi, self._spi_data, divider, _ = CHIPS[chip]
        self._registers = {divider: 347, 0x40001000: 0x00F01D83 if chip == "ESP32" else 0}
        self._registers.update(efuses)
        self._is_synced = self._is_stub_running = self._is_raw_repl = False
        self._transfer = self._frame = None
        self._repl_input = b""
        self._fd, self._client = os.openpty()
        tty.setraw(self._client)
        self.port = os.ttyname(self._client)
        self._is_open = True
        self._thread = threading.Thread(target=self._serve_commands, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *details):
        self._is_open = False
        self._thread.join()
        os.close(self._fd)
        os.close(self._client)

    def print_output(self, data):
        os.write(self._fd, data)

    def _serve_commands(self):
        while self._is_open:
            if select.select([self._fd], [], [], 0.02)[0]:
                data = os.read(self._fd, 65536)
                if self.on_reenumeration and b"\xc0" in data:
                    self.on_reenumeration()
                    with open(os.devnull) as null_file:
                        os.dup2(null_file.fileno(), self._fd)  # hangs up the pseudo-terminal
                    return
                for byte in data:
                    self._handle_byte(byte)

    def _handle_byte(self, byte):
        if byte == 0xC0 and self._frame:
            frame, self._frame = bytes(self._frame), None
            self._handle_frame(frame.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb"))
        elif byte == 0xC0:
            self._frame = bytearray()
        elif self._frame is not None:
            self._frame.append(byte)
        elif self.running:
            self._handle_repl_byte(byte)

    def _handle_repl_byte(self, byte):
        self._repl_input += bytes([byte])
        if self._repl_input.endswith(b"\x05A\x01"):
            os.write(self._fd, b"R\x00")  # no raw paste
        elif byte == 1 and self.ignored_repl_requests:
            self.ignored_repl_requests -= 1
        elif byte == 1:
            self._is_raw_repl = True
            os.write(self._fd, b"raw REPL; CTRL-B to exit\r\n>")
        elif byte == 2 or (byte == 3 and not self._is_raw_repl):
            self._is_raw_repl = False
            os.write(self._fd, b"\r\n>>> ")
        elif byte == 4 and not self._is_raw_repl:
            os.write(self._fd, b"MPY: soft reboot\r\n")
        elif byte == 4 and b"machine.bootloader()" in self._repl_input:
            self.running, self._is_raw_repl, self._repl_input = None, False, b""
            os.write(self._fd, b"OK")
            self.on_bootloader()
        elif byte == 4:
            os.write(self._fd, b"OK%r\r\n\x04\x04>" % (self.running,))

    def _send_packet(self, packet):
        escaped = packet.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")
        os.write(self._fd, b"\xc0" + escaped + b"\xc0")

    def _send_reply(self, op, value=0, data=b"", error=0):
        data += bytes([bool(error), error]) + (b"" if self._is_stub_running else b"\0\0")
        self._send_packet(struct.pack("<BBHI", 1, op, len(data), value) + data)

    def _check_protocol(self, condition, violation):
        if not condition:
            self.violations.append(violation)
            raise CommandRejectedError

    def _handle_frame(self, frame):
        if len(frame) < 8:  # the acknowledgement of flash that was read
            return
        direction, op, size, checksum = struct.unpack_from("<BBHI", frame)
        body = frame[8:]
        try:
            self._check_protocol(direction == 0 and size == len(body), "malformed command")
            self._check_protocol(self._is_synced or op == 0x08, "command before sync")
            self._check_protocol(self._is_stub_running or op < 0xD0, "stub command sent to the ROM")
            self._execute_command(op, body, checksum)
        except CommandRejectedError:
            self._send_reply(op, error=0x05)

    def _execute_command(self, op, body, checksum):
        words = struct.unpack_from(f"<{min(len(body) // 4, 4)}I", body)
        match op:
            case 0x08:  # sync
                self._check_protocol(body == b"\x07\x07\x12\x20" + b"\x55" * 32, "bad sync")
                self._is_synced = True
                for _ in range(7):
                    self._send_reply(op, 0 if self._is_stub_running else 0x20120707)
                return self._send_reply(op, 0 if self._is_stub_running else 0x20120707)
            case 0x0A:  # read a register
                return self._send_reply(op, self._registers.get(words[0], 0))
            case 0x09:
                self._write_register(*words[:2])
            case 0x14:  # security information
                if self.chip == "ESP32":
                    raise CommandRejectedError
                return self._send_reply(op, data=struct.pack("<12xII", self._id, 0))
            case 0x05 | 0x02 | 0x10:  # begin: to RAM, to flash, compressed to flash
                self._check_protocol(not self._transfer, "a transfer began inside another")
                self._transfer = (op, *words, []) if words[1] else None
            case 0x07 | 0x03 | 0x11:
                self._receive_block({0x07: 0x05, 0x03: 0x02, 0x11: 0x10}[op], body, checksum)
            case 0x06:  # run what is in RAM
                self._check_protocol(not self._transfer, "blocks are missing")
                self._send_reply(op)
                self._is_stub_running = True
                return self._send_packet(b"OHAI")
            case 0x04 | 0x12:  # end of writing
                self._check_protocol(not self._transfer, "blocks are missing")
            case 0x13:
                return self._send_reply(op, data=hashlib.md5(self._read(*words[:2])).digest())
            case 0xD0:
                self.flash[:] = b"\xff" * len(self.flash)
            case 0xD2:
                self._send_reply(op)
                data = self._read(*words[:2])
                for start in range(0, len(data), words[2]):
                    self._send_packet(data[start : start + words[2]])
                return self._send_packet(hashlib.md5(data).digest())
            case _:  # flash size, attach and baud rate change nothing here
                self._check_protocol(op in (0x0B, 0x0D, 0x0F), f"unknown command {op:#x}")
        self._send_reply(op)

    def _read(self, offset, size):
        return bytes(self.flash[offset : offset + size])

    def _write_register(self, address, value):
        if address != self._spi:
            self._registers[address] = value
            return
        command = self._registers[self._spi + (0x24 if self.chip == "ESP32" else 0x20)] & 0xFF
        jedec_id = (len(self.flash).bit_length() - 1) << 16 | 0x40EF
        self._registers[self._spi + self._spi_data] = jedec_id if command == 0x9F else 0

    def _receive_block(self, begin_op, body, checksum):
        self._check_protocol(
            self._transfer and self._transfer[0] == begin_op, "block without a begin"
        )
        _, size, count, block_size, offset, blocks = self._transfer
        (length, sequence), data = struct.unpack_from("<II", body), body[16:]
        self._check_protocol(length == len(data) <= block_size, "wrong block length")
        self._check_protocol(sequence == len(blocks), "block out of sequence")
        self._check_protocol(
            checksum == functools.reduce(operator.xor, data, 0xEF), "wrong checksum"
        )
        blocks.append(data)
        if len(blocks) < count:
            return
        self._transfer = None
        if begin_op != 0x05:
            data = zlib.decompress(b"".join(blocks)) if begin_op == 0x10 else b"".join(blocks)
            self._check_protocol(
                len(data) >= size and offset + size <= len(self.flash), "wrong size"
            )
            self._check_protocol(offset % SECTOR_SIZE == 0, "write inside a sector")
            data = data[:size] + b"\xff" * (-size % SECTOR_SIZE)
            self.flash[offset : offset + len(data)] = data
            self.writes.append((offset, size))
            self.running = self.flashed
            self.on_write()
