"""Connections on CPython, verified against certifi's roots."""

from __future__ import annotations

import asyncio
import functools
import importlib.util
import logging
import os
import socket
import ssl
from collections.abc import Mapping
from typing import Any

from moteclaw.net import errors


class Network:
    """Opens TCP and TLS connections, through a proxy if the environment names one."""

    def __init__(
        self, settings: dict[str, Any], environment: Mapping[str, str] = os.environ
    ) -> None:
        self._ca_file, self._environment = settings["ca_file"], environment

    def log(self, text: str) -> None:
        logging.getLogger("moteclaw").debug(text)

    async def wait_until_ready(self, use_tls: bool) -> None:
        """Do nothing: the operating system manages the network link and the clock."""

    def get_proxy_url(self, host: str, port: int) -> str | None:
        return find_proxy(self._environment, "https", host, port)

    async def connect(self, use_tls: bool, host: str, port: int) -> Connection:
        context = get_tls_context(self._ca_file) if use_tls else None
        try:
            if context and (proxy := self.get_proxy_url(host, port)):
                from moteclaw.net.proxy_cpython import open_tunnel

                return Connection(*await open_tunnel(proxy, host, port, context))
            return Connection(*await asyncio.open_connection(host, port, ssl=context))
        except (socket.gaierror, UnicodeError):
            raise errors.create_dns_error(host) from None
        except ssl.SSLCertVerificationError as error:
            raise errors.create_certificate_error(host, error.verify_message) from None
        except ssl.SSLError as error:
            raise errors.create_unreachable_error(host, port, OSError(error.reason)) from None
        except OSError as error:
            raise errors.create_unreachable_error(host, port, error) from None


def find_proxy(environment: Mapping[str, str], scheme: str, host: str, port: int) -> str | None:
    """Return the proxy URL that the standard environment variables select for `host`, or None."""
    name = f"{scheme}_proxy"
    if not (proxy := environment.get(name) or environment.get(name.upper())):
        return None
    import urllib.request

    bypass_list = {"no": environment.get("no_proxy") or environment.get("NO_PROXY", "")}
    if urllib.request.proxy_bypass_environment(f"{host}:{port}", bypass_list):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.cache
def get_tls_context(ca_file: str) -> ssl.SSLContext:
    """Return a context that trusts certifi and `ca_file`. Cached, as each one takes about 1 MB."""
    context = ssl.create_default_context(cafile=_find_certifi_roots())
    if ca_file:
        try:
            context.load_verify_locations(os.path.expanduser(ca_file))
        except OSError:
            raise errors.create_ca_file_error(ca_file) from None
    return context


def _find_certifi_roots() -> str:
    """Return `certifi.where()`, if possible without the 2 MB of modules that certifi imports."""
    spec = importlib.util.find_spec("certifi")
    path = spec and spec.origin and os.path.join(os.path.dirname(spec.origin), "cacert.pem")
    if path and os.path.isfile(path):
        return path
    import certifi

    return certifi.where()


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.receive = reader.read
        self._writer = writer
        self._loop = asyncio.get_running_loop()

    async def send(self, view: memoryview) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise OSError("this connection belongs to another event loop")
        self._writer.write(bytes(view))
        await self._writer.drain()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._writer.transport.abort()
