"""A node's chat services: one shared channel, and one adapter for each service."""

from moteclaw_host.node.channels.registry import (
    DEVICE_SERVICES,
    SERVICES,
    get_credential_keys,
    get_service_status,
    list_enabled_services,
)

__all__ = [
    "DEVICE_SERVICES",
    "SERVICES",
    "get_credential_keys",
    "get_service_status",
    "list_enabled_services",
]
