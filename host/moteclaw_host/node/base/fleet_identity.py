"""A node's id and MQTT name in a fleet."""

import re
import socket
from typing import Any

from moteclaw_host.node.base import config
from moteclaw_host.node.base.profile import Profile

AGENT_TYPE = "picclaw"  # the node type in PicoClaw's protocol


def get_node_id(profile: Profile) -> str:
    """Return the configured id, or else the hostname plus any non-default profile name."""
    default_id = socket.gethostname().partition(".")[0]
    default_id += f"-{profile.name}" * (profile.name != config.DEFAULT_PROFILE)
    return profile.settings["edge.node_id"] or profile.settings["mqtt.name"] or default_id


def get_member_name(profile: Profile) -> str:
    """Return `mqtt.name`, or else the node id converted to a valid topic level."""
    sanitized_id = re.sub("[^a-z0-9_-]", "-", get_node_id(profile).lower())[-32:]
    return profile.settings["mqtt.name"] or sanitized_id


def get_connection_settings(profile: Profile) -> dict[str, Any]:
    """Return the profile's settings with `mqtt.name` resolved."""
    return profile.settings | {"mqtt.name": get_member_name(profile)}
