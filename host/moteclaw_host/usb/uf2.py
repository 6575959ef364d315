"""Flashes a UF2 image to a Pico, whose bootloader is a USB drive."""

import contextlib
import glob
import os
import re
import struct
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.usb import progress

if sys.platform == "win32":
    MOUNT_PATTERNS = [f"{letter}:/" for letter in "DEFGHIJKLMNOPQRSTUVWXYZ"]
else:
    MOUNT_PATTERNS = ["/Volumes/*", "/media/*", "/media/*/*", "/run/media/*/*", "/mnt", "/mnt/*"]

_CHIPS = {"RPI-RP2": "RP2040", "RP2350": "RP2350"}
_FAMILIES = {0xE48BFF56: "RP2040", 0xE48BFF59: "RP2350", 0xE48BFF5A: "RP2350"}
_ABSOLUTE_FAMILY_ID = 0xE48BFF57  # an RP2350 image starts with one such block, for an erratum
_FLASH_BASE_ADDRESS = 0x10000000
_FLASH_SIZES = {"RP2040": 2 << 20, "RP2350": 4 << 20}
_BLOCK = struct.Struct("<8sIIIIII476x4s")
_MAGIC, _HAS_FAMILY = b"UF2\nWQ]\x9e0o\xb1\n", 0x2000


class Drive(NamedTuple):
    path: Path
    chip: str


def find_drives() -> list[Drive]:
    bootloader_drives = []
    for mount in MOUNT_PATTERNS:
        for info in map(Path, sorted(glob.glob(os.path.join(mount, "INFO_UF2.TXT")))):
            with contextlib.suppress(OSError):
                name = re.search(r"Board-ID: *(\S+)", info.read_text("latin-1"))
                if name and name[1] in _CHIPS:
                    bootloader_drives.append(Drive(info.parent, _CHIPS[name[1]]))
    return bootloader_drives


def get_image_error(image: bytes, chip: str) -> str:
    """Return why `image` would not boot, or "". The bootloader silently ignores such an image."""
    if not image.startswith(_MAGIC[:8]):
        return "is not a UF2 image"
    if len(image) % _BLOCK.size:
        return "is cut short"
    totals = Counter[int]()
    for start_magic, flags, address, size, _, total, family, end_magic in _BLOCK.iter_unpack(image):
        if start_magic + end_magic != _MAGIC:
            return "is damaged"
        if family == _ABSOLUTE_FAMILY_ID:
            continue
        target_chip = _FAMILIES.get(family if flags & _HAS_FAMILY else 0, "another chip")
        if target_chip != chip:
            return f"is for {target_chip}, but this chip is {chip}"
        if not 0 <= address - _FLASH_BASE_ADDRESS <= _FLASH_SIZES[chip] - size:
            return f"does not fit this board's {_FLASH_SIZES[chip] >> 10} KB of flash"
        totals[total] += 1
    is_complete = totals and all(count >= total for total, count in totals.items())
    return "" if is_complete else "is cut short"


def write_image(drive: Drive, image: Path) -> None:
    """Copy `image` to `drive`. The board starts it after receiving the last block."""
    data = image.read_bytes()
    was_opened = False
    try:
        with (
            progress.show_spinner("Writing MicroPython"),
            (drive.path / "firmware.uf2").open("wb") as file,
        ):
            was_opened = True
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if not was_opened:  # later errors may only mean that the board has restarted
            raise Fault(
                f"Could not write to {drive.path} ({error.strerror}). Mount it writable, "
                f"or copy {image} there yourself."
            ) from None
