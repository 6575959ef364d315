"""Options that several commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from moteclaw_host.common.callbacks import ConfirmCallback

port_option = click.option("--port", help="The board's serial port, if there are several.")
yes_option = click.option("--yes", is_flag=True, help="Answer yes to every prompt.")
tools_option = click.option(
    "--tools",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory of your own tool modules.",
)
program_option = click.option(
    "--program",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Your own program, to run instead of the standard one.",
)
serve_option = click.option(
    "--serve",
    "serve_address",
    metavar="HOST[:PORT]",
    help="This computer's address, from which a board on MQTT downloads its update.",
)
local_model_option = click.option(
    "--local",
    is_flag=False,
    flag_value="",
    metavar="[MODEL]",
    help="Run the model here with llama.cpp: a GGUF file, or OWNER/REPO:QUANT on Hugging Face.",
)

_SETTING_FLAGS = {
    "--wifi-ssid": "wifi.ssid",
    "--wifi-password": "wifi.password",
    "--provider": "provider",
    "--model": "model",
    "--api-key": "api_key",
    "--base-url": "base_url",
    "--ca-file": "ca_file",
    "--telegram-token": "telegram.token",
    "--allow-from": "telegram.allow_from",
    "--timezone": "timezone",
}


def create_setting_options(include_wifi: bool) -> Callable[[Any], Any]:
    """Return a decorator that adds the board setting flags that `get_flag_settings` reads."""

    def add_options(function: Any) -> Any:
        for flag, key in reversed(_SETTING_FLAGS.items()):
            if include_wifi or not key.startswith("wifi."):
                function = click.option(flag, help=f"Set {key}.")(function)
        return function

    return add_options


def get_flag_settings(flags: dict[str, str | None]) -> dict[str, Any]:
    values = {key: flags.get(flag[2:].replace("-", "_")) for flag, key in _SETTING_FLAGS.items()}
    return {key: value for key, value in values.items() if value is not None}


def parse_setting_pairs(arguments: tuple[str, ...]) -> dict[str, Any]:
    """Parse KEY VALUE pairs. A value of - is prompted for, without echo."""
    if len(arguments) % 2:
        raise click.UsageError(f"{arguments[-1]} has no value.")
    return {
        key.lower(): click.prompt(key, hide_input=True, err=True) if value == "-" else value
        for key, value in zip(arguments[::2], arguments[1::2], strict=True)
    }


def create_confirm_callback(yes: bool) -> ConfirmCallback:
    """Return a confirmation prompt. Without `yes`, it returns False if stdin is not a terminal."""
    return lambda question: yes or (sys.stdin.isatty() and click.confirm(question, err=True))
