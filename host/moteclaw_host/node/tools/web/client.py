"""The HTTP client for URLs that the model chooses.

A host name is resolved once, and the request goes to the address that was checked, directly or
through the proxy. DNS rebinding therefore cannot redirect it.
"""

import asyncio
import contextlib
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

import aiohttp
from yarl import URL

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw.net.socket_cpython import find_proxy, get_tls_context
from moteclaw_host.common.offload import run_in_thread
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools.web import addresses, provenance

REQUEST_TIMEOUT_S = 30
JSON_CONTENT_TYPE = "application/json"
_CONNECT_TIMEOUT_S, _MAX_REDIRECTS, _MAX_URL_CHARS = 10, 5, 8000
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_RESERVED_HEADERS = (
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "proxy-authorization",
)
_MODEL_URL_WARNING = (
    "The model wrote this itself, so check what it gives away. /always trusts all of {}."
)
_APPROVAL_HINT = (
    "An address needs no approval if it is copied exactly from a person's message or from a web "
    "result, or if the owner lists its host in web.allow_hosts."
)


class Route(NamedTuple):
    """A host name or checked address to connect to."""

    host: str
    proxy_url: str | None


@dataclass
class Response:
    url: URL
    status: int
    content_type: str
    charset: str | None
    location: str
    body: bytes
    is_truncated: bool

    def decode_body(self) -> str:
        with contextlib.suppress(LookupError):
            return self.body.decode(self.charset or "utf-8-sig", "replace")
        return self.body.decode(errors="replace")


async def send_request(
    profile: Profile,
    url_text: str,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    is_configured_url: bool = False,
) -> Response:
    """Send a request, following redirects. A URL from the settings may have a private address."""
    url = _parse_url(url_text.strip())
    headers = {
        name: value
        for name, value in (headers or {}).items()
        if name.lower() not in _RESERVED_HEADERS
    }
    try:
        if not is_configured_url:  # before the DNS lookup, which can also leak data
            await _request_approval(profile, url, method, headers, body)
        routes = await _resolve_routes(profile, url, is_configured_url)
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            for _ in range(_MAX_REDIRECTS + 1):
                response = await _send_once(profile, url, routes, method, headers, body)
                if response.status not in _REDIRECT_STATUSES or not response.location:
                    return response
                if response.status == 303 or (response.status < 303 and method == "POST"):
                    method, body = "GET", None
                target = _parse_url(response.location, url)
                if _get_origin(target) != _get_origin(url):
                    if method != "GET" or body is not None:
                        raise Fault(f"{url.host} redirects this {method} to {target}. Not sent on.")
                    headers = {}  # any of them may be a credential
                    routes = await _resolve_routes(profile, target, is_configured_url=False)
                url = target
    except TimeoutError:
        raise Fault(f"{url.host} did not answer in time.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise _translate_error(url, error) from None
    raise Fault(f"{url.host} redirects more than {_MAX_REDIRECTS} times.")


def get_proxy_url(profile: Profile, url: URL) -> str | None:
    return find_proxy(profile.environment, url.scheme, url.raw_host or "", url.port or 0)


def _parse_url(text: str, base: URL | None = None) -> URL:
    with contextlib.suppress(ValueError):
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme in ("http", "https") and url.host and len(text) <= _MAX_URL_CHARS:
            return url
    raise Fault(
        f"{truncate_text(text, 100)!r} is not an address that starts with http:// or https://."
    )


def _get_origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.raw_host, url.port


async def _request_approval(
    profile: Profile, url: URL, method: str, headers: Mapping[str, str], body: bytes | None
) -> None:
    """Ask for approval of a request that can leak data, unless its host is in web.allow_hosts."""
    address = None
    with contextlib.suppress(ValueError):
        address = ip_address(url.raw_host or "")
    is_private = address and not addresses.is_public(address)  # either listed, or rejected later
    if is_private or addresses.is_listed(profile.settings["web.allow_hosts"], url, address):
        return
    header_lines = [
        f"{name}: {value}" for name, value in headers.items() if value != JSON_CONTENT_TYPE
    ]
    if method != "GET" or body is not None:
        data = "\n".join([*header_lines, truncate_text((body or b"").decode(), 2000)])
        question = f"Send {method} to {url}?\n\n{data}".strip()
        await profile.require_approval(
            question, f"{method} {url.with_user(None).with_fragment(None)}"
        )
    elif profile.settings["autonomy.level"] != "full" and (
        header_lines or not provenance.is_supplied_url(profile.conversation, url)
    ):
        question = "\n".join([f"Fetch {url}?", *header_lines, _MODEL_URL_WARNING.format(url.host)])
        try:
            await profile.require_approval(question, f"GET {url.origin()}", harmless=True)
        except Fault as fault:
            raise Fault(f"{fault} {_APPROVAL_HINT}") from None


async def _send_once(
    profile: Profile,
    url: URL,
    routes: list[Route],
    method: str,
    extra_headers: Mapping[str, str],
    body: bytes | None,
) -> Response:
    headers = {"Host": url.host_port_subcomponent or "", **extra_headers}
    max_bytes = profile.settings["web.max_bytes"]
    async with aiohttp.ClientSession(
        headers={"User-Agent": profile.settings["web.user_agent"]},
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
    ) as session:
        for host, proxy in routes:
            is_https = url.scheme == "https"
            try:
                reply = await session.request(
                    method,
                    url.with_host(host),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=await run_in_thread(get_tls_context)(profile.settings["ca_file"])
                    if is_https
                    else True,
                    server_hostname=(url.raw_host or "").rstrip(".") if is_https else None,
                )
                break
            except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError:
                if (host, proxy) == routes[-1]:  # nothing was sent, so another may be tried
                    raise
        async with reply:
            data, location = bytearray(), reply.headers.get("Location", "")
            while len(data) <= max_bytes and (chunk := await reply.content.read(1 << 16)):
                data += chunk
    return Response(
        url,
        reply.status,
        reply.content_type,
        reply.charset,
        location,
        bytes(data[:max_bytes]),
        len(data) > max_bytes,
    )


async def _resolve_routes(profile: Profile, url: URL, is_configured_url: bool) -> list[Route]:
    """Return the allowed routes for `url`. Raise `Fault` if there are none."""
    proxy, allowed_hosts = get_proxy_url(profile, url), profile.settings["web.allow_hosts"]
    hostname = url.raw_host or ""
    is_host_listed = addresses.is_listed(allowed_hosts, url) and not profile.is_read_only
    # A trusted host name goes to the proxy unresolved.
    is_trusted = is_configured_url or is_host_listed or profile.settings["web.trust_proxy"]
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(
            hostname, None, type=socket.SOCK_STREAM
        )
    except socket.gaierror, UnicodeError:
        if not proxy:
            raise Fault(f"There is no host {url.host}, or the network is down.") from None
        if is_trusted:
            return [Route(hostname, proxy)]
        raise Fault(
            f"{url.host} cannot be looked up here, so its address cannot be checked. If the proxy "
            "itself refuses private addresses, the owner can set web.trust_proxy."
        ) from None
    routes: list[Route] = []
    for address in sorted(
        {ip_address(entry[4][0]) for entry in address_infos}, key=lambda address: address.version
    ):
        if addresses.is_public(address):
            routes.append(Route(hostname if proxy and is_trusted else str(address), proxy))
        elif not (is_configured_url or addresses.is_listed(allowed_hosts, url, address)):
            continue
        elif profile.is_read_only and not is_configured_url:  # many relays can be switched by a GET
            raise Fault("This conversation is read-only, so private hosts cannot be reached.")
        else:
            routes.append(Route(str(address), None if address.is_loopback else proxy))
    if not routes:
        raise Fault(
            f"{url.host} is a private address, so it was not contacted. "
            "The owner can list it in web.allow_hosts."
        )
    return list(dict.fromkeys(routes))


def _translate_error(url: URL, error: Exception) -> Fault:
    """Convert `error` to a `Fault`, omitting text that may contain the proxy password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "it is not trusted")
        return Fault(f"The certificate of {url.host} was refused: {cause}.")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Fault(f"The proxy refused {url.host}, with status {error.status}.")
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return Fault("Cannot connect to the proxy. Check HTTPS_PROXY and HTTP_PROXY.")
    if isinstance(error, aiohttp.ClientConnectorError):
        return Fault(f"Cannot connect to {url.host}: {error.strerror}.")
    if isinstance(error, ValueError):
        return Fault("A header, the address or the proxy's address is malformed.")
    return Fault(f"The reply from {url.host} was broken off or malformed ({type(error).__name__}).")
