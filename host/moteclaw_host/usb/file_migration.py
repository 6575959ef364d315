"""Carries an ESP32's files across an upgrade that moves or resizes its file system.

littlefs mounts only with the block count that it was formatted with. The files are read through
the bootloader, so this also works if the installed MicroPython can no longer mount them.
"""

import time
from pathlib import Path
from typing import NamedTuple

lazy import littlefs

from moteclaw import Fault
from moteclaw.update.staging import STAGING_DIRECTORY, TRIGGER_PATH
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.common import paths
from moteclaw_host.usb import backup, esp, progress
from moteclaw_host.usb.maintenance import MaintenanceSession

_UPDATE_PREFIXES = (STAGING_DIRECTORY + "/", TRIGGER_PATH)  # of an interrupted deploy


class SavedFiles(NamedTuple):
    files: Files
    archive_path: Path  # a copy in the format of `moteclaw backup`, until the files are restored


def save_files(port: str, chip: esp.ChipInfo) -> SavedFiles:
    """Read every file from `chip`, which is in its bootloader, and write them to an archive."""
    offset = esp.get_filesystem_offset(chip.partitions)
    files = _extract_files(esp.read_flash(port, offset, chip.littlefs_size))
    directory = paths.get_cache_directory() / "backups"
    archive_path = directory / f"board-{time.time_ns()}.zip"
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        backup.write_archive(archive_path, files)
    except OSError as error:
        raise Fault(
            f"Could not save the board's files in {directory} ({error.strerror}), so nothing was "
            "written. Check that path."
        ) from None
    progress.print_note(
        f"Saved {len(files)} files. If this is interrupted, run `moteclaw flash` and then "
        f"`moteclaw restore {archive_path}`."
    )
    return SavedFiles(files, archive_path)


def restore_files(board: MaintenanceSession, saved_files: SavedFiles) -> None:
    """Write the files to `board`, and then delete their archive, which holds the board's keys."""
    with progress.show_progress_bar("Restoring the files") as report_progress:
        board.replace_files(saved_files.files, (), report_progress)
    saved_files.archive_path.unlink()
    progress.print_note("Restored the files.")


def _extract_files(image: bytes) -> Files:
    files = {}
    try:
        filesystem = littlefs.LittleFS(
            littlefs.UserContext(buffer=bytearray(image)),
            mount=False,  # otherwise a failed mount formats the image
            block_size=esp.BLOCK_SIZE,
            block_count=len(image) // esp.BLOCK_SIZE,
        )
        filesystem.mount()
        for directory, _, names in filesystem.walk("/"):
            for name in names:
                path = f"{directory}/{name}".lstrip("/")
                if not path.startswith(_UPDATE_PREFIXES):
                    with filesystem.open(path, "rb") as file:
                        files[path] = bytes(file.read())
    except littlefs.LittleFSError, OSError, UnicodeError:
        raise Fault(
            "The board's file system is damaged, so its files cannot be kept. Nothing was "
            "written. Add --erase to continue without them."
        ) from None
    return files
