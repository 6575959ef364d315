"""The compact tools that a board's first request offers."""

from moteclaw.agent.tool import Tool, create_built_in_tool, param
from moteclaw.control.handlers import (
    handle_control,
    handle_limit,
    handle_more_tools,
    handle_read,
    handle_rule_action,
)
from moteclaw.runtime import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.context import CallContext

_KINDS = ("relay", "pwm", "servo", "neopixel", "button", "analog", "ds18b20", "dht11", "dht22")
_DEVICE = [
    param("name", str),
    param("kind", _KINDS),
    param("pin", int),
    param("active_low", bool, required=False),
]


def tools(context: "CallContext") -> "list[Tool]":
    return [
        create_built_in_tool(
            "control",
            "Set outputs or pins now, or store a rule, schedule or reminder. Examples: "
            '{"when":"now","do":"valve on for 9 seconds; pin 5 low"} '
            '{"when":"flow < 5","do":"valve on","until":"flow > 8"} '
            '{"when":"gate on and 9pm-5am","do":"notify Flow is {flow}"} '
            '{"when":"daily 18:30","do":"valve on for 3 minutes"}',
            partial(handle_control, context),
            param(
                "when", str, "now, a condition, or a time: mon-fri 6am, every 3 hours, in 5 minutes"
            ),
            param(
                "do",
                str,
                "NAME on, off, a percentage, an angle or a colour; or notify TEXT to tell the user",
            ),
            param("until", str, required=False),
            param("new_devices", _DEVICE, "Only if the user gave pin numbers", required=False),
            param("replaces", str, "Rule to change", required=False),
            takes_request=True,
        ),
        create_built_in_tool(
            "set_limit",
            "Set how long an output may run at most (max_run, max_per_day), or its break after "
            'each run (rest). Example: {"name":"valve","limit":"max_run","duration":"9 seconds"}',
            partial(handle_limit, context),
            param("name", str),
            param("limit", ("max_run", "max_per_day", "rest")),
            param("duration", str),
            takes_request=True,
        ),
        create_built_in_tool(
            "edit_rule",
            "Cancel, pause or resume a rule or schedule.",
            partial(handle_rule_action, context),
            param("name", str),
            param("action", ("delete", "pause", "resume")),
            takes_request=True,
        ),
        create_built_in_tool(
            "more_tools",
            "Get advanced tools.",
            partial(handle_more_tools, context),
            param("topic", ("devices", "rules", "pins", "wifi", "memory")),
            harmless=True,
            takes_request=True,
        ),
        create_built_in_tool(
            "read_devices",
            "Read a device by name, pin 5, analog pin 5 or the time.",
            partial(handle_read, context),
            param("name", str, required=False),
            harmless=True,
            takes_request=True,
        ),
    ]
