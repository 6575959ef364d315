"""Downloads and caches stock MicroPython images."""

import http.client
import ssl
import urllib.request
from collections.abc import Callable
from pathlib import Path

import certifi

from moteclaw import Fault
from moteclaw_host.common import cache, paths
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.common.storage import write_atomic
from moteclaw_host.usb import progress

BASE_URL = "https://micropython.org/resources/firmware/"


def get_build_name(profile: BoardProfile) -> str:
    """Return MicroPython's name for the board, such as RPI_PICO_W."""
    return str(profile["image"]).partition("-")[0]


def get_image(
    profile: BoardProfile, image_path: Path | None, get_image_error: Callable[[bytes], str]
) -> Path:
    """Return `image_path` or the stock image. Raise `Fault` if `get_image_error` rejects it."""
    path = image_path or paths.get_cache_directory() / "images" / profile["image"]
    try:
        needs_download = not (image_path or path.exists())
        data = _download_image(profile) if needs_download else path.read_bytes()
        if reason := get_image_error(data):
            raise Fault(
                f"{path.name if needs_download else path} {reason}. Nothing was written. "
                f"This board's images are at {_get_download_page_url(profile)}; "
                "pass one with --image."
            )
        if needs_download:
            with cache.lock_entry(path.parent):
                write_atomic(path, data)
    except OSError as error:
        raise Fault(f"Could not use {path} ({error.strerror}). Check that path.") from None
    return path


def _get_download_page_url(profile: BoardProfile) -> str:
    return f"https://micropython.org/download/{get_build_name(profile)}/"


def _download_image(profile: BoardProfile) -> bytes:
    url, data = BASE_URL + profile["image"], bytearray()
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # Python on macOS may have no roots of its own
    try:
        with (
            urllib.request.urlopen(url, timeout=30, context=context) as response,
            progress.show_progress_bar(f"Downloading {profile['image']}") as report_progress,
        ):
            size = response.length
            while chunk := response.read(16384):
                data += chunk
                report_progress(len(data), size)
            if response.length:
                raise ConnectionError("it was cut short")
    except (OSError, http.client.HTTPException) as error:
        raise Fault(
            f"Could not download {url} ({getattr(error, 'reason', error)}). Check the network, "
            f"or fetch an image from {_get_download_page_url(profile)} and pass it with --image."
        ) from None
    return bytes(data)
