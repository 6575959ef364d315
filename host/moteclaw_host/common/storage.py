"""Crash-safe file storage that several processes can share."""

import asyncio
import contextlib
import fcntl
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from moteclaw import Fault
from moteclaw.runtime.cpython import lock_directory

VERSION = 1
Document = dict[str, Any]

log = logging.getLogger("moteclaw.storage")

_DATA_LOSS_WARNING = "Changes are kept in memory, and a restart loses them until a write succeeds."
_sync_executor = ThreadPoolExecutor(1)
_pending_writes: dict[Path, tuple[object, bytes]] = {}  # file signature and unwritten data


def write_atomic(path: Path, data: bytes, mode: int = 0o600, sync: bool = True) -> None:
    """Replace `path` atomically. The caller must hold its lock if other processes write it too.

    If `sync` is false, fsync runs in the background, and a backup of the previous version stays
    until it finishes. In both cases, killing the process after this returns loses nothing.
    """
    temp_path = path.with_name(f".{path.name}.new")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        temp_path.unlink(missing_ok=True)
        sync = sync or not _create_backup(path)
        with open(os.open(temp_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            _replace_file(temp_path, file.fileno(), path, sync)
    except OSError as error:
        with contextlib.suppress(OSError):
            temp_path.unlink()
        raise Fault(f"Cannot write {path}: {error.strerror}. It is as it was.") from error


def commit_temp_file(temp_path: str, destination: str) -> None:
    """Rename `temp_path` to `destination`. On an event loop, fsync runs in the background."""
    path = Path(destination)
    with open(temp_path, "rb") as file:
        sync = not (asyncio._get_running_loop() and _create_backup(path))
        _replace_file(Path(temp_path), file.fileno(), path, sync)


def restore_backup_if_corrupt(path: Path, validate: Callable[[str], object]) -> None:
    """Restore the backup if `validate` raises Fault, as after a power loss before fsync."""
    if _get_backup_path(path).exists():
        try:
            validate(str(path))
        except Fault:
            quarantine_file(path)
            with contextlib.suppress(FileNotFoundError):  # another process already moved it
                _get_backup_path(path).rename(path)


def read_document(path: Path) -> Document:
    """Return the document, or {} if there is no file. A corrupt file is quarantined and logged."""
    try:
        document: Document = json.loads(_get_pending_write(path) or path.read_bytes())
        version = int(document.pop("version"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Fault(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, TypeError, KeyError, AttributeError:
        quarantine_file(path)
        with contextlib.suppress(FileNotFoundError):
            _get_backup_path(path).rename(path)  # power was lost before the new version was synced
        return read_document(path)
    if version > VERSION:
        raise Fault(f"{path} is from a newer moteclaw. Upgrade this one.")
    return document


def save_document(path: Path, document: Document) -> None:
    write_atomic(path, _encode_document(document))


@contextlib.contextmanager
def edit_document(path: Path, best_effort: bool = False) -> Iterator[Document]:
    """Lock and yield the current document, and save it afterwards if it changed.

    Use `best_effort` for per-turn saves on the event loop that also runs the rules. It does not
    wait for fsync, and on a full disk keeps the data in memory until `flush_pending_writes`.
    """
    with lock_directory(path.parent):
        document = read_document(path)
        before = _encode_document(document)
        yield document
        if (after := _encode_document(document)) != before:
            (_write_or_defer if best_effort else write_atomic)(path, after)


async def wait_for_sync() -> None:
    """Wait until every background fsync submitted so far has finished."""
    await asyncio.wrap_future(_sync_executor.submit(lambda: None))


def has_pending_write(path: Path) -> bool:
    """Return whether the last best-effort save of `path` exists only in memory."""
    return _get_pending_write(path) is not None


def flush_pending_writes() -> None:
    """Retry the writes that are pending in memory."""
    for path in list(_pending_writes):
        with lock_directory(path.parent):
            if data := _get_pending_write(path):
                _write_or_defer(path, data)


def remove_document(path: Path) -> None:
    """Delete `path`, its backup and any pending write."""
    _pending_writes.pop(path, None)
    path.unlink(missing_ok=True)
    _get_backup_path(path).unlink(missing_ok=True)


def get_file_signature(path: str | Path) -> object:
    """Return a value that changes whenever the file does, or None if it cannot be read."""
    with contextlib.suppress(OSError):
        file_stat = os.stat(path)
        return file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size
    return None


def quarantine_file(path: Path) -> None:
    """Rename a corrupt file to an unused `.kept` name, and log a warning."""
    names = (path.with_name(f"{path.name}.{count}.kept") for count in itertools.count(1))
    with contextlib.suppress(FileNotFoundError):  # another process already moved it
        quarantine_path = path.rename(next(name for name in names if not name.exists()))
        log.warning("%s is damaged. It has been kept as %s.", path, quarantine_path)


class FileLock:
    """An exclusive inter-process lock, which the kernel releases when its process exits.

    It calls `flock` directly, because `moteclaw agent -m` uses it and filelock is slow to import.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    @property
    def is_held(self) -> bool:
        return self._file is not None

    def try_acquire(self) -> bool:
        """Acquire the lock. Return False if it is held, by this process or another."""
        file = open(os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600), "rb")  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return False
        self._file = file
        return True

    def release(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def is_locked(self) -> bool:
        if is_free := self.try_acquire():
            self.release()
        return not is_free


def _write_or_defer(path: Path, data: bytes) -> None:
    try:
        write_atomic(path, data, sync=False)
        _pending_writes.pop(path, None)
    except Fault as fault:
        if not _pending_writes:
            cause = getattr(fault.__cause__, "strerror", "")
            log.warning("%s cannot be saved: %s. %s", path, cause, _DATA_LOSS_WARNING)
        _pending_writes[path] = get_file_signature(path), data


def _get_pending_write(path: Path) -> bytes | None:
    """Return the pending data for `path`, unless another process has written the file since."""
    if path in _pending_writes and _pending_writes[path][0] != get_file_signature(path):
        del _pending_writes[path]
    return _pending_writes[path][1] if path in _pending_writes else None


def _get_backup_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def _create_backup(path: Path) -> bool:
    """Hard-link a backup; return False if unsupported. An older one stays: it is known intact."""
    try:
        os.link(path, _get_backup_path(path))
    except OSError as error:
        return isinstance(error, FileExistsError | FileNotFoundError)
    return True


def _replace_file(temp_path: Path, descriptor: int, path: Path, sync: bool) -> None:
    if sync:
        os.fsync(descriptor)
    os.replace(temp_path, path)
    if sync:
        _get_backup_path(path).unlink(missing_ok=True)  # or a later power loss would restore it
    else:  # keep it open, or replacing the file meanwhile would block on the disk
        _sync_executor.submit(_sync_and_remove_backup, path, os.dup(descriptor))


def _sync_and_remove_backup(path: Path, descriptor: int) -> None:
    def is_latest() -> bool:
        return os.path.samestat(os.fstat(descriptor), path.stat())

    with contextlib.suppress(OSError), open(descriptor, "wb"):
        if is_latest():
            os.fsync(descriptor)
            with lock_directory(path.parent):
                if is_latest():
                    _get_backup_path(path).unlink()


def _encode_document(document: Document) -> bytes:
    return json.dumps({"version": VERSION} | document, ensure_ascii=False).encode(errors="replace")
