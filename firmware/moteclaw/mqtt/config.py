"""Interprets the mqtt.* settings, and checks them against a board's resource limits."""

from moteclaw.errors import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def get_sender_role(settings: "dict[str, Any]") -> str:
    """Return mqtt.role. Without a password anyone can publish, so the default is then "reader"."""
    return settings["mqtt.role"] or ("operator" if settings["mqtt.password"] else "reader")


def create_broker_error(reason_code: int) -> Fault:
    """Return the Fault for a CONNACK or DISCONNECT `reason_code`."""
    if reason_code in (0x86, 0x87):
        return Fault("The broker refused the password. Check mqtt.name and mqtt.password.")
    if reason_code in (0x01, 0x84):
        return Fault("The broker does not speak MQTT 5. Upgrade it.")
    if reason_code == 0x8E:
        return Fault("Another member has connected with this mqtt.name. Give each its own.")
    return Fault(f"The broker ended the session, with reason code {reason_code}. See its log.")


def require_resources(settings: "dict[str, Any]", profile: "dict[str, Any]") -> None:
    """Raise Fault if the board lacks the sockets for MQTT with the other `settings`."""
    if not settings["mqtt.url"]:
        return
    if not settings["mqtt.name"]:
        raise Fault("MQTT needs mqtt.name, this board's own name in the fleet. Set both together.")
    board = profile["name"]
    if not profile["tls_sockets"]:
        raise Fault(f"{board} has no network for MQTT. Attach it to a node, which can join for it.")
    if settings["mqtt.url"].startswith("mqtts") and profile["tls_sockets"] < 2:
        for other_client, is_configured, url in (
            ("the model", settings["model"], settings["base_url"]),
            ("Telegram", settings["telegram.token"], settings["telegram.url"]),
            ("heartbeat_url", settings["heartbeat_url"], settings["heartbeat_url"]),
        ):
            if is_configured and not url.startswith("http:"):
                raise Fault(
                    f"{board} has room for one TLS socket, and mqtts and {other_client} each need "
                    "one. Use mqtt:// on a network that you trust, or an ESP32-S3 or Pico 2 W."
                )
