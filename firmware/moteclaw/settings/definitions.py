"""The settings that boards and nodes share, with their types, defaults and bounds."""

from collections import namedtuple

from moteclaw.llm.providers import PROVIDERS
from moteclaw.runtime import system
from moteclaw.runtime.board_profile import get_capacity_scale

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple

    class Setting(NamedTuple):
        kind: Any  # a type, a tuple of the allowed values, or either one in a list
        default: Any
        minimum: "float | None"
        maximum: "float | None"
        names: "tuple[str, ...]"  # strings that are accepted in place of a number

else:
    Setting = namedtuple("Setting", "kind default minimum maximum names")

FILE_VERSION = 1  # of the file's format
_TOOL_SETS = ("gpio", "wifi", "time", "rules", "memory")
_DEFAULT_SYSTEM_MESSAGE = (
    "You operate real hardware. To set or measure anything, call a tool, and report only what it "
    "returned. If a device or its pin is unknown, ask. Answer briefly, in the user's language."
)


def define_setting(
    kind: "Any",
    default: object,
    minimum: "float | None" = None,
    maximum: "float | None" = None,
    names: "tuple[str, ...]" = (),
) -> Setting:
    return Setting(kind, default, minimum, maximum, names)


CORE_SETTINGS = {
    "version": define_setting(int, FILE_VERSION, 1),
    "provider": define_setting(tuple(provider.name for provider in PROVIDERS), ""),
    "model": define_setting(str, ""),
    "api_key": define_setting(str, ""),
    "base_url": define_setting(str, ""),
    "ca_file": define_setting(str, ""),
    "system": define_setting(str, _DEFAULT_SYSTEM_MESSAGE),
    "temperature": define_setting(float, None, 0, 2),
    "reasoning_effort": define_setting(str, ""),
    "max_tokens": define_setting(int, 4096, 16),
    "tools": define_setting([_TOOL_SETS], _TOOL_SETS),
    "override_s": define_setting(int, 3600, 1, 604_800),
    "timezone": define_setting(str, ""),
    "timezone_rule": define_setting(str, ""),
    "latitude": define_setting(float, None, -90, 90),
    "longitude": define_setting(float, None, -180, 180),
    "wifi.ssid": define_setting(str, ""),
    "wifi.password": define_setting(str, ""),
    "wifi.others": define_setting(dict, ()),
    "telegram.token": define_setting(str, ""),
    "telegram.allow_from": define_setting([int], ()),
    "telegram.url": define_setting(str, "https://api.telegram.org"),
    "mqtt.url": define_setting(str, ""),
    "mqtt.name": define_setting(str, ""),
    "mqtt.username": define_setting(str, ""),
    "mqtt.password": define_setting(str, ""),
    "mqtt.role": define_setting(("reader", "operator", "owner"), ""),
    "mqtt.every_s": define_setting(int, 10, 1, 3600),
    "mqtt.home_assistant": define_setting(bool, True),
    "heartbeat_url": define_setting(str, ""),
    "heartbeat_s": define_setting(int, 300, 1, 86_400),
    "watchdog": define_setting(bool, True),
    "ntp.servers": define_setting([str], ("pool.ntp.org", "time.cloudflare.com")),
    "pins.allow": define_setting([int], None, names=("LED",)),
    "pins.opt_in": define_setting([int], ()),
    "pins.led": define_setting(int, None, 0),
    "pins.led_kind": define_setting(("active_high", "active_low", "neopixel"), ""),
    "limits.steps": define_setting(int, 20, 1),
    "limits.turn_s": define_setting(int, 180, 1, 86_400),
    "limits.silence_s": define_setting(int, 60, 1, 86_400),
    "limits.calls_per_hour": define_setting(int, 240, 1),
    "limits.history_bytes": define_setting(
        int, 3072 * system.MEMORY_SCALE * get_capacity_scale(), 1024
    ),
    "limits.text_bytes": define_setting(int, 4096 * system.MEMORY_SCALE, 1024),
}
CORE_SECRET_KEYS = (
    "api_key", "wifi.password", "wifi.others", "telegram.token", "heartbeat_url", "mqtt.password",
)  # fmt: skip
