"""TLS through the proxy that HTTPS_PROXY names. The proxy sees only the host and the port."""

import asyncio
import base64
import ssl
from urllib.parse import unquote, urlsplit

from moteclaw.errors import Fault, TransientError
from moteclaw.net.http_parser import HttpResponse


async def open_tunnel(
    proxy: str, host: str, port: int, context: ssl.SSLContext
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a CONNECT tunnel through `proxy`, and start TLS to `host` inside it."""
    try:
        url = urlsplit(proxy)
        use_tls = {"http": False, "https": True}[url.scheme]
        address = url.hostname, url.port or (443 if use_tls else 80)
    except (ValueError, KeyError):
        raise Fault("HTTPS_PROXY must look like http://host:3128.") from None
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if url.username:
        credentials = unquote(f"{url.username}:{url.password or ''}").encode()
        head += f"Proxy-Authorization: Basic {base64.b64encode(credentials).decode()}\r\n"
    proxy_label = f"The proxy {address[0]}:{address[1]} (HTTPS_PROXY)"
    try:
        reader, writer = await asyncio.open_connection(*address, ssl=context if use_tls else None)
    except OSError:
        raise TransientError(f"{proxy_label} cannot be reached. Check its address.") from None
    try:
        writer.write(f"{head}\r\n".encode())
        response = HttpResponse()
        try:
            response.feed(await reader.readuntil(b"\r\n\r\n"))
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            raise TransientError(f"{proxy_label} did not answer as an HTTP proxy does.") from None
        if response.status != 200:
            hint = "its user name and password" if response.status == 407 else "what it allows"
            error_class = TransientError if response.status >= 500 else Fault
            raise error_class(f"{proxy_label} refused {target} ({response.status}). Check {hint}.")
        await writer.start_tls(context, server_hostname=host)
    except BaseException:
        writer.close()
        raise
    return reader, writer
