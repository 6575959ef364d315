"""Keeps file descriptors for the writes that make outputs safe."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class DescriptorReserve:
    """Holds `size` open files, and closes them while a write has no other descriptors to use."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._files: list[Any] = []

    def release_if_exhausted(self) -> bool:
        """Release the reserve if fewer than `size` other descriptors are free.

        Return whether it was released, in which case the caller must call `restore`.
        """
        probe_files = self._open_files()
        is_exhausted = len(probe_files) < self._size
        self._files += probe_files  # the first call fills the reserve
        while len(self._files) > (0 if is_exhausted else self._size):
            self._files.pop().close()
        return is_exhausted

    def reopen_descriptors(self) -> None:
        self._files = self._open_files()

    def _open_files(self) -> "list[Any]":
        """Return up to `size` open files."""
        files: list[Any] = []
        try:
            while len(files) < self._size:
                files.append(open("/dev/null", "rb", 0))  # noqa: SIM115
        except OSError:
            pass
        return files
