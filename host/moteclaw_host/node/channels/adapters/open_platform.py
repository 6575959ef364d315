"""Base adapter for Feishu, DingTalk and QQ: access tokens from a secret, and coded API errors.

Their SDKs implement the socket protocols but open no connection. Between them they would block the
event loop, skip TLS verification, log tickets and retry silently, and none accepts `ca_file`.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from typing import Any, ClassVar

import aiohttp

from moteclaw import Fault
from moteclaw_host.node.channels.adapter import (
    CONFIG_ERROR_RETRY_S,
    Adapter,
    PermanentDeliveryError,
    RetryAfterError,
)

GROUP_PREFIX = "group:"  # distinguishes a group id from a user id
_TOKEN_EXPIRY_MARGIN_S = 50  # QQ issues a new token only in the last minute


class ApiError(Exception):
    """An error response from the service, with its HTTP status and error code."""

    def __init__(self, status: int, code: int | str | None, reason: str) -> None:
        super().__init__(f"{code or status} {reason}".strip())
        self.status, self.code = status, code


class OpenPlatformAdapter(Adapter):
    name: ClassVar[str]  # the prefix of the service's settings
    display_name: ClassVar[str]
    expired_token_codes: ClassVar[Collection[Any]]  # retried with a new token
    transient_codes: ClassVar[Collection[Any]]  # retried after a backoff
    config_error_hints: ClassVar[Mapping[Any, str]]  # by code, for errors that block all messages
    delivery_error_hints: ClassVar[Mapping[Any, str]]  # by code, for errors of one message

    _token, _token_expires_at = "", 0.0

    async def request_token(self) -> tuple[str, int]:
        """Request an access token, and return `(token, lifetime_s)`."""
        raise NotImplementedError

    def build_auth_options(self, token: str, url: str) -> dict[str, Any]:
        """Return the aiohttp options that add `token` to a request for `url`."""
        raise NotImplementedError

    @property
    def base_url(self) -> str:
        return self.settings[f"{self.name}.url"].rstrip("/")

    async def get_token(self) -> str:
        if time.time() >= self._token_expires_at:
            self._token, lifetime_s = await self.request_token()
            self._token_expires_at = time.time() + lifetime_s - _TOKEN_EXPIRY_MARGIN_S
        return self._token

    async def call_api(self, url: str, **options: Any) -> Any:
        """Send an authenticated request, renewing the token once if the service revoked it."""
        try:
            return await self.send_request(
                url, **options, **self.build_auth_options(await self.get_token(), url)
            )
        except ApiError as api_error:
            if api_error.code not in self.expired_token_codes:
                raise
        self._token_expires_at = 0
        return await self.send_request(
            url, **options, **self.build_auth_options(await self.get_token(), url)
        )

    async def send_request(
        self, url: str, form: Mapping[str, Any] | None = None, **options: Any
    ) -> Any:
        """Send a GET, or a POST if there is a body. A file in `form` is `(filename, bytes)`."""
        if form:
            options["data"] = fields = aiohttp.FormData()
            for key, value in form.items():
                filename, content = value if isinstance(value, tuple) else (None, value)
                fields.add_field(key, content, filename=filename)
        method = "POST" if options.keys() & {"data", "json"} else "GET"
        with self._hide_url_in_errors():
            async with self.session.request(
                method, url, allow_redirects=False, **options
            ) as response:
                return await self.parse_response(response)

    async def parse_response(self, response: aiohttp.ClientResponse) -> Any:
        """Return the JSON body, or raise `ApiError`. These services also fail with status 200."""
        try:
            body = await response.json(content_type=None)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise Fault(
                f"{response.url.host} answered {response.status}, and not as {self.display_name}"
                f" does. If that persists, check {self.name}.url."
            )
        code = body.get("code") or body.get("errcode")
        if code or response.status >= 300:
            reason = body.get("msg") or body.get("message") or body.get("errmsg") or ""
            raise ApiError(response.status, code, str(reason)[:300])
        return body

    @contextlib.asynccontextmanager
    async def open_websocket(self, url: str, **options: Any) -> AsyncIterator[Any]:
        """Open a WebSocket whose close does not block on an unresponsive peer."""
        with self._hide_url_in_errors():
            socket = await self.session.ws_connect(url, **options)
        try:
            yield socket
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await socket.close()

    def translate_error(self, error: Exception) -> Fault:
        if not isinstance(error, ApiError):
            return super().translate_error(error)
        message = f"{self.display_name} refused ({error})."
        if error.code in self.config_error_hints:
            return RetryAfterError(
                f"{message} {self.config_error_hints[error.code]}", CONFIG_ERROR_RETRY_S
            )
        if error.code in self.delivery_error_hints:
            return PermanentDeliveryError(f"{message} {self.delivery_error_hints[error.code]}")
        is_transient = error.code in self.transient_codes or error.code in self.expired_token_codes
        if is_transient or error.status == 429 or error.status >= 500:
            return Fault(message)
        return PermanentDeliveryError(message)

    @contextlib.contextmanager
    def _hide_url_in_errors(self) -> Iterator[None]:
        """Replace aiohttp errors, whose tracebacks would log a URL with a ticket or token."""
        try:
            yield
        except aiohttp.ClientError as error:
            raise self.translate_error(error) from None
