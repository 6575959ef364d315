"""Flashes an image to an ESP32. esptool is GPL, so it is run as a subprocess, never imported."""

import contextlib
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.usb import progress

BLOCK_SIZE = 4096
_MIN_OCTAL_PSRAM_MB = 8  # an ESP32-S3R8 or R16 is octal, and an R2 is quad
_CHIP_IDS = {0: "ESP32", 2: "ESP32-S2", 5: "ESP32-C3", 9: "ESP32-S3", 13: "ESP32-C6"}
_IMAGE_MAGIC = b"\xe9"
_TABLE_OFFSET, _TABLE_SIZE = 0x8000, 0xC00
_NO_RESET_OPTIONS = ("--after", "no-reset-stub")  # keeps a manually entered bootloader active
_INHERITED_VARIABLE_PATTERN = re.compile(
    r"PATH|HOME|SYSTEMROOT|USERPROFILE|\w*APPDATA|TE?MP|(PYTHON|ESPTOOL)\w+"
)


class Partition(NamedTuple):
    is_app: bool
    start: int
    end: int
    label: bytes


class ChipInfo(NamedTuple):
    name: str
    flash_size: int
    partitions: list[Partition]
    psram: str | None = None  # "quad" or "octal", if the eFuses record PSRAM in the chip's package
    littlefs_size: int = 0  # in bytes, as formatted; 0 if the file partition holds no littlefs


def inspect_chip(port: str) -> ChipInfo:
    """Identify the chip. It stays in its bootloader until `write_image` or `restart_chip`."""
    with progress.show_spinner("Identifying the chip"):
        output = _run_esptool(port, *_NO_RESET_OPTIONS, "flash-id")
        name = re.search(r"Connected to (\S+) on", output)
        size = re.search(r"flash size: (\d+)([KM])B", output)
        if not (name and size):
            restart_chip(port)
            raise Fault(f"The flash chip on {port} does not answer. Unwire the pins and try again.")
    flash_size = int(size[1]) << (20 if size[2] == "M" else 10)
    partitions = _parse_partition_table(read_flash(port, _TABLE_OFFSET, _TABLE_SIZE))
    offset, littlefs_size = get_filesystem_offset(partitions), 0
    if 0 < offset <= flash_size - 2 * BLOCK_SIZE:
        littlefs_size = _parse_littlefs_size(read_flash(port, offset, 2 * BLOCK_SIZE))
    littlefs_size = min(littlefs_size, max(flash_size - offset, 0))
    return ChipInfo(name[1], flash_size, partitions, _parse_psram(output), littlefs_size)


def _parse_psram(output: str) -> str | None:
    """Return the interface of the in-package PSRAM that esptool's `output` lists, or None."""
    if match := re.search(r"Embedded PSRAM(?: (\d+)MB)?", output):
        return "octal" if int(match[1] or 0) >= _MIN_OCTAL_PSRAM_MB else "quad"
    return "quad" if "ESP32-D0WDR2" in output else None  # its feature list omits the PSRAM


def _parse_littlefs_size(blocks: bytes) -> int:
    """Return the size in the superblock, which starts either of the first two `blocks`, or 0."""
    for block_offset in (0, BLOCK_SIZE):
        magic, block_size, block_count = struct.unpack_from("<8x8s8xII", blocks, block_offset)
        if (magic, block_size) == (b"littlefs", BLOCK_SIZE):
            return int(block_size * block_count)
    return 0


def read_flash(port: str, offset: int, size: int) -> bytes:
    """Return `size` bytes from `offset`. The chip stays in its bootloader."""
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "flash.bin")
        command = [*_NO_RESET_OPTIONS, "read-flash", offset, size, path]
        if size <= 2 * BLOCK_SIZE:
            _run_esptool(port, *command)
        else:
            _run_transfer(port, "Reading the files", command)
        return path.read_bytes()


def read_image_partitions(image: bytes, offset: int) -> list[Partition]:
    return _parse_partition_table(image[_TABLE_OFFSET - offset :][:_TABLE_SIZE])


def _parse_partition_table(table: bytes) -> list[Partition]:
    entries = []
    for entry_offset in range(0, len(table) - 31, 32):
        magic, kind, start, size, label = struct.unpack_from("<2sBxII16s", table, entry_offset)
        if magic != b"\xaa\x50":
            break
        entries.append(Partition(kind == 0, start, start + size, label.rstrip(b"\0")))
    return entries


def get_filesystem_offset(table: list[Partition]) -> int:
    """Return the start of MicroPython's file partition, or else the end of the last partition."""
    if partition := _find_file_partition(table):
        return partition.start
    return max((partition.end for partition in table), default=0)


def is_filesystem_compatible(chip: ChipInfo, table: list[Partition]) -> bool:
    """Return whether a build with `table` would find the file system of `chip` at its own size.

    Without a file partition, as from MicroPython 1.26, the file system fills the rest of the flash.
    """
    old_end, new_end = (
        partition.end if partition else chip.flash_size
        for partition in map(_find_file_partition, (chip.partitions, table))
    )
    old_offset = get_filesystem_offset(chip.partitions)
    if chip.littlefs_size:  # an earlier upgrade may have replaced the table only
        old_end = old_offset + chip.littlefs_size
    return (old_offset, old_end) == (get_filesystem_offset(table), new_end)


def _find_file_partition(table: list[Partition]) -> Partition | None:
    return next((partition for partition in table if partition.label in (b"vfs", b"ffat")), None)


def get_image_error(image: bytes, chip: ChipInfo, offset: int) -> str:
    """Return why `image` would not boot at `offset`, or "" if it is valid."""
    if len(image) < 24 or not image.startswith(_IMAGE_MAGIC):
        return "is not an ESP32 image"
    target_chip = _CHIP_IDS.get(int.from_bytes(image[12:14], "little"), "another chip")
    if target_chip != chip.name:
        return f"is for {target_chip}, but this chip is {chip.name}"
    table = read_image_partitions(image, offset)
    if not (apps := [partition for partition in table if partition.is_app]):
        return "is not a full image with a bootloader (an .app-bin is not enough)"
    if not _is_complete_app(image[apps[0].start - offset :]):
        return "is cut short"
    required_bytes = max(
        offset + len(image),
        get_filesystem_offset(table) + 1,
        *(partition.end for partition in table),
    )
    if required_bytes > chip.flash_size:
        return f"needs more than this board's {chip.flash_size >> 10} KB of flash"
    return ""


def _is_complete_app(app: bytes) -> bool:
    if len(app) < 24 or not app.startswith(_IMAGE_MAGIC):
        return False
    end = 24
    for _ in range(app[1]):  # each segment is an address, a length and the data
        end += 8 + int.from_bytes(app[end + 4 : end + 8], "little")
    return end < len(app)


def write_image(port: str, image: Path, offset: int, erase: bool) -> None:
    """Write, verify and start `image`."""
    command = ["write-flash", *(["--erase-all"] if erase else []), offset, image.absolute()]
    _run_transfer(port, f"Writing {image.name}", command)


def _run_transfer(port: str, title: str, command: Sequence[object]) -> None:
    """Run esptool's `command` at a high baud rate, with a progress bar."""
    with progress.show_progress_bar(title) as report_progress:

        def parse_progress(line: str) -> None:
            if match := re.search(r"(?:Writing at|Reading from).*?([\d.]+) ?%", line):
                report_progress(float(match[1]), 100)

        try:
            _run_esptool(port, "--baud", 460800, *command, on_line=parse_progress)
        except Fault:  # some adapters and cables fail at this baud rate
            _run_esptool(port, *command, on_line=parse_progress)


def restart_chip(port: str) -> None:
    """Exit the bootloader and start the program in flash."""
    with contextlib.suppress(Fault):
        _run_esptool(port, "read-mac")


def _run_esptool(
    port: str, *arguments: object, on_line: Callable[[str], None] | None = None
) -> str:
    command = [sys.executable, "-P", "-m", "esptool", "--port", port, *map(str, arguments)]
    env = {
        name: value
        for name, value in os.environ.items()
        if _INHERITED_VARIABLE_PATTERN.fullmatch(name)
    }
    env |= {"NO_COLOR": "1", "COLUMNS": "999", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    output = ""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            output += line
            if on_line:
                on_line(line)
    if process.returncode:
        causes = re.findall(r"error occurred: (.+)", output) or output.strip().splitlines()
        raise Fault(
            f"esptool failed on {port} ({(causes or ['no reason given'])[-1].strip(' .')}). "
            "Hold the BOOT button (BOOTSEL on a Pico) while you plug the board in, and try again."
        )
    return output
