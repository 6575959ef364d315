"""Copies a board's user data to and from a zip archive."""

import os
import zipfile
from pathlib import Path

from moteclaw import Fault
from moteclaw_host.bundle import boot_script
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.common.callbacks import ConfirmCallback
from moteclaw_host.usb import progress, repl, rules
from moteclaw_host.usb.deploy import is_user_data
from moteclaw_host.usb.maintenance import MaintenanceSession, compute_digest

_MAX_BACKUP_BYTES = 16 << 20  # more than any board holds


def read_user_files(board: MaintenanceSession) -> Files:
    paths, files = list(filter(is_user_data, board.file_digests)), {}
    with progress.show_progress_bar("Reading") as report_progress:
        for path in paths:
            files[path] = board.read_file(path)
            report_progress(len(files), len(paths))
    if files.get("boot.py") == boot_script.add_hook_call(b""):  # it has none of the user's code
        del files["boot.py"]
    return files


def restore_files(board: MaintenanceSession, files: Files, confirm: ConfirmCallback) -> list[str]:
    """Write `files` atomically, and return the changed paths. Overwriting needs confirmation."""
    if "rules.jsonl" in files and (profile := repl.identify_board(board.transport)):
        rules.validate_output_pins(files["rules.jsonl"], profile)
    if "boot.py" in files:
        files = files | {"boot.py": boot_script.add_hook_call(files["boot.py"])}
    overwritten_paths = ", ".join(
        path
        for path, data in files.items()
        if board.file_digests.get(path) not in (None, compute_digest(data))
    )
    question = f"Overwrite {overwritten_paths} on the board?"
    if overwritten_paths and not board.confirm_with_keepalive(confirm, question):
        raise Fault(f"That would overwrite {overwritten_paths}. Add --yes to continue.")
    with progress.show_progress_bar("Sending") as report_progress:
        return board.replace_files(files, (), report_progress)


def write_archive(archive_path: Path, files: Files) -> None:
    """Create `archive_path`, readable only by its owner because it holds the board's keys."""
    with (
        open(archive_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for path, data in files.items():
            archive.writestr(path, data)


def read_archive(path: Path) -> Files:
    """Return the user data in the archive at `path`. Raise `Fault` if it is not a backup."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            if sum(entry.file_size for entry in entries) > _MAX_BACKUP_BYTES:
                raise zipfile.BadZipFile
            files = {entry.filename: archive.read(entry) for entry in entries}
    except zipfile.BadZipFile:
        raise Fault(f"{path} is not a backup from `moteclaw backup`, or is damaged.") from None
    return {name: data for name, data in files.items() if is_user_data(name)}
