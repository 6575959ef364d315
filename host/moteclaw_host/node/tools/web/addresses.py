"""Decides which IP addresses and hosts the web tools may connect to."""

import contextlib
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from moteclaw import Fault

IpAddress = IPv4Address | IPv6Address

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not public, although some Python versions say so. The last is a cloud platform endpoint.
_SPECIAL_NETWORKS = tuple(
    map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16"))
)


def is_public(address: IpAddress) -> bool:
    """Return whether `address`, and any IPv4 address embedded in it, is globally routable."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if embedded_ipv4 := address.ipv4_mapped or address.sixtofour:
            return is_public(embedded_ipv4)
        if address not in _UNICAST or address.teredo:
            return False
    is_special = address.is_multicast or any(address in network for network in _SPECIAL_NETWORKS)
    return address.is_global and not is_special


def is_listed(entries: Iterable[str], url: URL, address: IpAddress | None = None) -> bool:
    """Return whether one of `entries` (a host, host:port or network) matches the destination."""
    return any(_matches_entry(entry, url, address) for entry in entries)


def validate_entries(entries: Iterable[str]) -> None:
    """Raise `Fault` if an entry is malformed."""
    is_listed(entries, URL("http://-"))


def _matches_entry(entry: str, url: URL, address: IpAddress | None) -> bool:
    with contextlib.suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    try:
        entry_url = URL(entry if "://" in entry else f"//{entry}")
        if not entry_url.raw_host or entry_url.path != "/" or "*" in entry:
            raise ValueError
    except ValueError:
        raise Fault(
            f"{entry!r} in web.allow_hosts must look like nas.local, 192.168.1.5:8123 "
            "or 192.168.1.0/24."
        ) from None
    if entry_url.port not in (None, url.port):
        return False
    with contextlib.suppress(ValueError):
        return ip_address(entry_url.raw_host) == address
    return entry_url.raw_host.rstrip(".") == (url.raw_host or "").rstrip(".")
