"""The virtual board's flash: a littlefs image with power failure injection at any write."""

import hashlib
import json
import os
from pathlib import Path

import filelock
import littlefs

from moteclaw import Fault
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.common.storage import write_atomic

BLOCK_SIZE = 4096


class PowerCutError(Exception):
    """Power failed during a flash write."""


class Flash:
    def __init__(self, directory: Path, size_kb: int, page_size: int) -> None:
        self.path = directory / "flash.img"
        self.page_size = page_size
        self.write_count = 0  # pages programmed and blocks erased
        self.write_delay_ms = 0  # of each, in virtual time; applies from the next boot
        self.cut_at_write: int | None = None  # the `write_count` at which power fails
        self._manifest_path = directory / "installed.json"
        self._size = size_kb * 1024
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)  # it holds the API key
            is_acquired = filelock.lock_descriptor(self._fd, blocking=False)
        except OSError as error:
            raise Fault(
                f"Cannot keep the board's flash in {directory}: {error.strerror}."
            ) from None
        if not is_acquired:
            os.close(self._fd)
            raise Fault(f"Another virtual board is using {directory}. Stop that one first.")

    def close(self) -> None:
        os.close(self._fd)

    def install_files(self, files: Files) -> list[str]:
        """Update `files`, and return the paths skipped because the user modified them."""
        filesystem = self._mount_file_system()
        old_digests = (
            json.loads(self._manifest_path.read_bytes()) if self._manifest_path.exists() else {}
        )
        new_digests, user_modified = {}, []
        for name in sorted(files.keys() | old_digests.keys()):
            new_data, current_data = files.get(name), _read_file(filesystem, name)
            if current_data not in (None, new_data) and _compute_digest(
                current_data
            ) != old_digests.get(name):
                user_modified.append(name)
            elif new_data is None:
                if current_data is not None:
                    _remove_file(filesystem, name)
            elif current_data != new_data:
                _write_file(filesystem, name, new_data)
            if new_data is not None:
                new_digests[name] = _compute_digest(new_data)
        os.pwrite(self._fd, filesystem.context.buffer, 0)
        write_atomic(self._manifest_path, json.dumps(new_digests).encode())
        return user_modified

    def read(self, name: str) -> bytes | None:
        return _read_file(self._mount_file_system(), name)

    def write(self, name: str, data: bytes) -> None:
        """Write a file. Call this only while the board is powered off."""
        filesystem = self._mount_file_system()
        _write_file(filesystem, name, data)
        os.pwrite(self._fd, filesystem.context.buffer, 0)

    def replace_directory(self, directory: str, files: Files) -> None:
        """Delete `directory`, and write `files`. Call this only while the board is powered off."""
        filesystem = self._mount_file_system()
        if directory in filesystem.listdir("/"):
            filesystem.remove(directory, recursive=True)
        for name, data in files.items():
            _write_file(filesystem, name, data)
        os.pwrite(self._fd, filesystem.context.buffer, 0)

    def program_page(self, address: int, data: bytes) -> None:
        """Program `data` at `address`. As on NOR flash, this can only clear bits."""
        old = os.pread(self._fd, len(data), address)
        self._write_image(address, (int.from_bytes(old) & int.from_bytes(data)).to_bytes(len(data)))

    def erase_block(self, block: int) -> None:
        self._write_image(block * BLOCK_SIZE, b"\xff" * BLOCK_SIZE)

    def _write_image(self, address: int, data: bytes) -> None:
        self.write_count += 1
        is_power_cut = self.write_count == self.cut_at_write
        os.pwrite(self._fd, data[: len(data) // 2] if is_power_cut else data, address)
        if is_power_cut:
            raise PowerCutError

    def _mount_file_system(self) -> littlefs.LittleFS:
        image = bytearray(self.path.read_bytes())
        context = littlefs.UserContext(buffer=image or bytearray(b"\xff" * self._size))
        filesystem = littlefs.LittleFS(
            context,
            mount=False,
            block_size=BLOCK_SIZE,
            block_count=len(context.buffer) // BLOCK_SIZE,
            prog_size=self.page_size,
            read_size=32,
            cache_size=4 * self.page_size,
        )
        try:
            if not image:
                filesystem.format()
            filesystem.mount()
        except littlefs.LittleFSError:
            raise Fault(
                f"{self.path} is damaged. Move or delete it to start with an empty flash."
            ) from None
        return filesystem


def _read_file(filesystem: littlefs.LittleFS, name: str) -> bytes | None:
    try:
        with filesystem.open(name, "rb") as file:
            return bytes(file.read())
    except FileNotFoundError:
        return None


def _write_file(filesystem: littlefs.LittleFS, name: str, data: bytes) -> None:
    try:
        if directory := os.path.dirname(name):
            filesystem.makedirs(directory, exist_ok=True)
        with filesystem.open(name, "wb") as file:
            file.write(data)
    except littlefs.LittleFSError as error:
        if error.code != littlefs.LittleFSError.Error.LFS_ERR_NOSPC:
            raise
        raise Fault(f"The board's flash has no room for {name}. Deploy fewer files.") from None


def _remove_file(filesystem: littlefs.LittleFS, name: str) -> None:
    """Also remove the directories that become empty, since they would hide a module."""
    filesystem.remove(name)
    if (directory := os.path.dirname(name)) and not filesystem.listdir(directory):
        _remove_file(filesystem, directory)


def _compute_digest(data: bytes | None) -> str:
    return hashlib.sha256(data or b"").hexdigest()
