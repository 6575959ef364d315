"""Collects third-party libraries for the `lib` of a `--tools` directory, with mpremote's mip."""

import argparse
import contextlib
import hashlib
import http.client
import io
import tempfile
import urllib.request
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any

from mpremote import mip  # type: ignore[import-untyped]
from mpremote.commands import CommandError  # type: ignore[import-untyped]

from moteclaw import Fault
from moteclaw_host.bundle import source_tree
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.source_tree import MODULE_SUFFIXES
from moteclaw_host.bundle.user_modules import LIBRARY_DIRECTORY, compile_files

_REQUEST_TIMEOUT_S = 30
_MAX_REQUESTS_PER_URL = 20  # a dependency is fetched once for each package that needs it
_NON_LIBRARY_FILES = ("setup.py", "manifest.py", "main.py", "boot.py", "example.py")


class _MemoryTransport:
    """The part of mpremote's transport that mip writes to. It collects the files in memory."""

    def __init__(self) -> None:
        self.files: Files = {}

    def fs_exists(self, path: str) -> bool:
        return True  # so that mip creates no directory

    def fs_hashfile(self, path: str, algorithm: str) -> bytes:
        if (data := self.files.get(path.removeprefix(LIBRARY_DIRECTORY + "/"))) is None:
            raise FileNotFoundError(path)
        return hashlib.new(algorithm, data).digest()

    def fs_writefile(self, path: str, data: bytes, progress_callback: object = None) -> None:
        name = path.removeprefix(LIBRARY_DIRECTORY + "/")
        windows_path = PureWindowsPath(name)  # which has both separators, and drives
        if windows_path.anchor or ".." in windows_path.parts or not windows_path.name:
            raise Fault(f"The package has the path {name!r}, which is outside lib. Do not use it.")
        self.files[PurePosixPath(name).as_posix()] = data
        source_tree.require_size_limits(len(self.files), sum(map(len, self.files.values())), name)


class _RequestLimits(urllib.request.BaseHandler):
    """Gives mip's requests a timeout and a size limit, and detects a cycle of dependencies."""

    def __init__(self) -> None:
        self._urls: list[str] = []

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        self._urls.append(request.full_url)
        if self._urls.count(request.full_url) > _MAX_REQUESTS_PER_URL:
            raise Fault(f"The dependencies form a cycle at {request.full_url}. Tell its author.")
        request.timeout = _REQUEST_TIMEOUT_S
        return request

    def http_response(self, request: urllib.request.Request, response: Any) -> Any:
        source_tree.require_size_limits(1, response.length or 0, request.full_url)
        return response

    https_request, https_response = http_request, http_response


def collect_library(source: str, index_url: str | None = None) -> Files:
    """Return the files of `source` and its dependencies, by their paths in `lib`.

    `source` is a local file or directory, or anything that `mpremote mip install` accepts.
    """
    path = Path(source)
    if (path / "package.json").is_file():
        path /= "package.json"
    if path.is_file() and path.suffix == ".json":
        files = _run_mip(path.resolve().as_posix(), index_url)
    elif path.exists():
        files = _read_local_library(path.resolve())
    elif ":" not in source and ("/" in source or source.endswith(MODULE_SUFFIXES)):
        raise Fault(f"There is no file or directory {source}. For GitHub, use github:OWNER/REPO.")
    else:
        files = _run_mip(source, index_url)
    if not any(name.endswith(MODULE_SUFFIXES) for name in files):
        raise Fault(f"{source} has no module. Name the directory that has the .py files.")
    _require_compilable(files)
    return files


def _run_mip(package: str, index_url: str | None) -> Files:
    transport = _MemoryTransport()
    state = SimpleNamespace(transport=transport, did_action=bool, ensure_raw_repl=bool)
    # The source, unlike an .mpy, suits every MicroPython version and can be reviewed.
    arguments = argparse.Namespace(
        command=["install"],
        packages=[package],
        index=index_url,
        target=LIBRARY_DIRECTORY,
        mpy=False,
    )
    urllib.request.install_opener(urllib.request.build_opener(_RequestLimits()))
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            mip.do_mip(state, arguments)
    except (CommandError, OSError, http.client.HTTPException) as error:
        raise Fault(f"Cannot get {package}: {error}. Check its name and the network.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Fault(
            f"{package} is not a valid mip package ({error}). Name a package.json or a .py file."
        ) from None
    finally:
        urllib.request.install_opener(None)
    return transport.files


def _read_local_library(path: Path) -> Files:
    """Return a module or package whole, and of any other directory its modules and packages."""
    if path.is_file() or ((path / "__init__.py").exists() and path.name.isidentifier()):
        root, entries = path.parent, [path]
    else:
        root, entries = path, list(filter(_is_library_entry, source_tree.list_entries(path)))
    files: Files = {}
    total_bytes = 0
    for file_path in (it for entry in entries for it in source_tree.iter_files(entry)):
        total_bytes += file_path.stat().st_size
        source_tree.require_size_limits(len(files) + 1, total_bytes, file_path)
        files[file_path.relative_to(root).as_posix()] = file_path.read_bytes()
    return files


def _is_library_entry(entry: Path) -> bool:
    if entry.is_dir():
        return (entry / "__init__.py").exists()
    return entry.suffix in MODULE_SUFFIXES and entry.name not in (
        *_NON_LIBRARY_FILES,
        "__init__.py",
    )


def _require_compilable(files: Files) -> None:
    """Raise `Fault` now for a file that would make every later deploy fail."""
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, name) for name in files}
        write_files(Path(directory), files)
        compile_files(paths)


def write_files(directory: Path, files: Files) -> None:
    for name, data in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
