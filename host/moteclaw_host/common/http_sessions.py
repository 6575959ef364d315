"""Imports aiohttp on first use, because it would be a third of an idle gateway's memory."""

import asyncio
import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable

lazy import aiohttp
lazy from yarl import URL

from moteclaw import Fault
from moteclaw.net.socket_cpython import Network, get_tls_context

# Stops the import from loading two more copies of the CA roots, and libstdc++ for one class.
_IMPORT_ENVIRONMENT = {"SSL_CERT_FILE": os.devnull, "FROZENLIST_NO_EXTENSIONS": "1"}
_import_lock = threading.Lock()


def import_aiohttp(ca_file: str) -> None:
    """Import aiohttp, and make the shared TLS context for `ca_file` its default."""
    with _import_lock:
        if "aiohttp" not in sys.modules:
            saved_variables = {
                name: os.environ[name] for name in _IMPORT_ENVIRONMENT if name in os.environ
            }
            os.environ.update(_IMPORT_ENVIRONMENT)
            try:
                importlib.import_module("aiohttp")
            finally:
                for name in _IMPORT_ENVIRONMENT:
                    del os.environ[name]
                os.environ.update(saved_variables)
    with contextlib.suppress(Fault):  # a bad ca_file is reported where it is needed
        aiohttp.connector._SSL_CONTEXT_VERIFIED = get_tls_context(ca_file)


async def load_in_thread[Value](resolve: Callable[[], Value], ca_file: str) -> Value:
    """Call `resolve`, which uses a lazy import that needs aiohttp, off the event loop."""
    await asyncio.to_thread(import_aiohttp, ca_file)
    return await asyncio.to_thread(resolve)


def create_session(network: Network, ca_file: str) -> aiohttp.ClientSession:
    """Return a session for an owner-configured service, using `ca_file` and HTTPS_PROXY."""

    async def apply_proxy(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        if request.is_ssl() and (proxy := network.get_proxy_url(url.host or "", url.port or 443)):
            request.update_proxy(URL(proxy), None, None)
        return await send(request)

    connector = aiohttp.TCPConnector(ssl=get_tls_context(ca_file))
    timeout = aiohttp.ClientTimeout(total=120, connect=20)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, middlewares=[apply_proxy])
