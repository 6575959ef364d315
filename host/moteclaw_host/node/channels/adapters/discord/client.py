"""A discord.py client with a base URL for each bot, and one connection at a time.

The SDK keeps its two URLs in globals and reconnects every 5 seconds, which can get a bot's token
reset. This module therefore uses the SDK's undocumented `http` and `gateway` modules. Do not use
the SDK's webhook and interaction methods: they use the global URL.
"""

import asyncio
import ssl
import time
from typing import Any

import aiohttp
import discord
import yarl
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from discord.http import HTTPClient, Route

from moteclaw_host.node.channels.adapter import RetryAfterError

# Discord resets the token of a bot that starts 1,000 sessions in a day.
_THROTTLE_BELOW_STARTS, _STOP_BELOW_STARTS = 900, 50  # remaining session starts
_THROTTLED_INTERVAL_S = 120  # 720 a day
_CONNECT_TIMEOUT_S, _REQUEST_TIMEOUT_S, _MAX_RATE_LIMIT_WAIT_S = 60, 120, 30

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # needed only for voice


class _RestClient(HTTPClient):
    def __init__(self, url: str, ssl_context: ssl.SSLContext, proxy: str | None) -> None:
        loop, connector = asyncio.get_running_loop(), aiohttp.TCPConnector(ssl=ssl_context)
        super().__init__(loop, connector, proxy=proxy, max_ratelimit_timeout=_MAX_RATE_LIMIT_WAIT_S)
        self._url = url

    async def request(self, route: Route, **options: Any) -> Any:
        route.url = self._url + route.url.removeprefix(Route.BASE)
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            return await super().request(route, **options)


class DiscordClient(discord.Client):
    def __init__(self, url: str, ssl_context: ssl.SSLContext, proxy: str | None) -> None:
        intents = discord.Intents(guilds=True, messages=True, message_content=True)
        super().__init__(intents=intents, max_messages=None)
        self.http = self._connection.http = _RestClient(url, ssl_context, proxy)
        self._resumable_socket: DiscordWebSocket | None = None
        self._next_start_at = 0.0

    async def receive_events(self) -> None:
        """Dispatch events until the connection ends. The next call resumes with missed events."""
        gateway = await self.http.request(Route("GET", "/gateway/bot"))
        # the network is up: resume only once
        previous, self._resumable_socket = self._resumable_socket, None
        if previous:
            connect_call = DiscordWebSocket.from_client(
                self,
                gateway=previous.gateway,
                session=previous.session_id,
                sequence=previous.sequence,
                resume=True,
            )
        else:
            self._check_session_start_limit(gateway["session_start_limit"])
            gateway_url = yarl.URL(gateway["url"])
            connect_call = DiscordWebSocket.from_client(self, gateway=gateway_url, initial=True)
        try:
            self.ws = await asyncio.wait_for(connect_call, _CONNECT_TIMEOUT_S)
        except ReconnectWebSocket:
            return
        try:
            while True:
                await self.ws.poll_event()
        except ReconnectWebSocket as reconnect:
            self._resumable_socket = self.ws if reconnect.resume and self.ws.session_id else None
        finally:
            await self.ws.close(4000 if self._resumable_socket else 1000)  # 1000 ends the session

    def _check_session_start_limit(self, limit: dict[str, int]) -> None:
        """Throttle session starts by Discord's count, which covers every process."""
        remaining_starts, now = limit["remaining"], time.monotonic()
        wait_s = self._next_start_at - now if remaining_starts < _THROTTLE_BELOW_STARTS else 0
        wait_s = (
            max(limit["reset_after"] / 1000, _THROTTLED_INTERVAL_S)
            if remaining_starts < _STOP_BELOW_STARTS
            else wait_s
        )
        if wait_s > 0:
            raise RetryAfterError(
                f"This bot may connect only {remaining_starts} more times today before Discord "
                "resets its token, so it is waiting. Look for a program that keeps restarting.",
                wait_s,
            )
        self._next_start_at = now + _THROTTLED_INTERVAL_S
