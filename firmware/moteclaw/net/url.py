"""A minimal parser for http, https and mqtt URLs."""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    class Origin(NamedTuple):
        use_tls: bool
        host: str
        port: int

    class Address(NamedTuple):
        origin: Origin
        authority: str  # the value of the Host header
        path: str

else:
    Origin = namedtuple("Origin", "use_tls host port")
    Address = namedtuple("Address", "origin authority path")

_DIGITS = "0123456789"


def parse_url(url: str) -> Address:
    """Raise ValueError unless `url` is http or https, without credentials or spaces."""
    scheme, _, remainder = url.partition("#")[0].partition("://")
    scheme, authority = scheme.lower(), remainder.split("/")[0].split("?")[0].lower()
    host, colon, port = authority.rpartition(":")
    if not colon or authority.endswith("]"):
        host, port = authority, "443" if scheme == "https" else "80"
    allowed = _DIGITS + "abcdefghijklmnopqrstuvwxyz._-"
    if host[:1] + host[-1:] == "[]":
        host, allowed = host[1:-1], _DIGITS + "abcdef.:"
    if scheme not in ("http", "https") or not 0 < len(host) < 254 or host.strip(allowed):
        raise ValueError("bad URL")
    if port.strip(_DIGITS) or not 0 < int(port) < 65536 or min(url.encode()) <= 32:
        raise ValueError("bad port, or a space")
    path = remainder[len(authority) :].encode()
    for byte in path:
        if byte > 126:
            path = path.replace(bytes((byte,)), b"%%%02X" % byte)
    origin = Origin(scheme == "https", host, int(port))
    return Address(origin, authority, "/" * (path[:1] != b"/") + path.decode())


def parse_broker_url(url: str) -> Origin:
    """Raise ValueError unless `url` is mqtt or mqtts, without a path."""
    (use_tls, host, port), authority, path = parse_url("http" + url[4:])
    if path != "/" or not url.startswith("mqtt"):
        raise ValueError("bad broker URL")
    if not authority.endswith(f":{port}"):
        port = 8883 if use_tls else 1883
    return Origin(use_tls, host, port)
