"""Attached boards and the node's local devices."""

lazy from moteclaw_host.node.hardware.extension import Hands
lazy from moteclaw_host.node.hardware.ports import parse_board_ports
lazy from moteclaw_host.node.hardware.types import (
    LOCAL_BOARD,
    MQTT_PORT_PREFIX,
    Action,
    Reading,
)

__all__ = [
    "LOCAL_BOARD",
    "MQTT_PORT_PREFIX",
    "Action",
    "Hands",
    "Reading",
    "parse_board_ports",
]
