"""What `moteclaw sim` and `moteclaw eval` share: the platform check and `--local`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moteclaw import Fault
from moteclaw.settings.loader import apply_defaults, merge_layers
from moteclaw_host.bundle.config_files import load_inherited_settings
from moteclaw_host.cli.options import create_confirm_callback
lazy from moteclaw_host.sim.servers.local_model import LocalModel, find_model


def require_supported_platform() -> None:
    if sys.platform == "win32":
        raise Fault("The virtual board needs Linux or macOS. On Windows, run it in WSL.")


def find_local_model(name: str | None, yes: bool) -> Path | None:
    """Return the model file that `--local` names, or None if the option is absent."""
    return None if name is None else find_model(name, create_confirm_callback(yes))


@contextlib.contextmanager
def open_model_settings(model_path: Path | None) -> Iterator[dict[str, Any]]:
    """Yield complete board settings. With `model_path`, they point to a local server for it."""
    with LocalModel(model_path) if model_path else contextlib.nullcontext() as server:
        overrides = server.get_settings() if server else None
        yield apply_defaults(merge_layers(load_inherited_settings(), overrides))
