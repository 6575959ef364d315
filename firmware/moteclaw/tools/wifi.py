"""Tools that return properties of the WiFi connection."""

from moteclaw.agent.tool import Tool, create_built_in_tool
from moteclaw.runtime import partial


def tools() -> "list[Tool]":
    from moteclaw.net.micro import wifi

    return [
        create_built_in_tool(
            "wifi_get_ip", "IP address.", partial(wifi.get_link_property, "ip"), harmless=True
        ),
        create_built_in_tool(
            "wifi_get_rssi",
            "Signal strength.",
            partial(wifi.get_link_property, "rssi"),
            harmless=True,
        ),
        create_built_in_tool(
            "wifi_get_ssid", "Network name.", partial(wifi.get_link_property, "ssid"), harmless=True
        ),
        create_built_in_tool(
            "wifi_get_mac", "MAC address.", partial(wifi.get_link_property, "mac"), harmless=True
        ),
    ]
