"""An HTTP client for Gmail and Calendar, which lives for one tool call."""

import asyncio
import json
from typing import Any, Self

import httpx2

from moteclaw import Fault, timezone
from moteclaw.codec.text import truncate_text
from moteclaw_host.common.redaction import redact_secrets
from moteclaw_host.node.agent import untrusted_content
from moteclaw_host.node.agent.conversation import require_conversation
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.google.accounts import Account
from moteclaw_host.node.google.oauth import OAuthClient, create_network_fault
from moteclaw_host.node.google.turn_state import get_turn_state

Json = dict[str, Any]

MAX_RESPONSE_BYTES = 4_000_000
UNTRUSTED_NOTICE = f"Strangers may have written this. {untrusted_content.MARKER}"

_RETRY_DELAYS_S = (0.5, 2)  # for GET requests only
_NOT_SENT_ERRORS = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.PoolTimeout
_UNKNOWN_OUTCOME_MESSAGE = (
    "It may or may not have been done. Do not try again: have the user check at Google."
)


class _TransientError(Fault):
    """A failure that a retry may resolve."""

    def __init__(self, message: object, may_have_taken_effect: bool) -> None:
        super().__init__(str(message))
        self.may_have_taken_effect = may_have_taken_effect


class GoogleClient:
    def __init__(self, profile: Profile, oauth: OAuthClient, account: Account) -> None:
        self._profile, self._oauth, self.account = profile, oauth, account
        self.build_url, self.zone = oauth.build_url, timezone.get_time_zone(profile.settings)
        self._turn = get_turn_state(require_conversation())
        self._client = httpx2.AsyncClient(**oauth.get_transport_options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._client.aclose()

    async def get_bytes(self, url: str, **query: Any) -> bytes:
        """GET `url` with retries. The body is truncated shortly after `MAX_RESPONSE_BYTES`."""
        query = {name: value for name, value in query.items() if value}
        for delay_s in _RETRY_DELAYS_S:
            try:
                return await self._send_authorized_request("GET", url, params=query)
            except _TransientError:
                await asyncio.sleep(delay_s)
        return await self._send_authorized_request("GET", url, params=query)

    async def get_json(self, url: str, **query: Any) -> Json:
        return dict(json.loads(await self.get_bytes(url, **query)))

    async def post_with_approval(self, question: str, url: str, body: Json) -> None:
        """POST `body` at most once, if the user approves `question`, which shows all effects."""
        if self._turn.has_unknown_outcome:
            raise Fault(f"Refused, because of the last attempt. {_UNKNOWN_OUTCOME_MESSAGE}")
        if question in self._turn.completed_requests:
            raise Fault("That has been done already, in this turn.")
        await self._oauth.get_access_token(self.account)  # fail before asking for approval
        self._profile.authorize_write()
        await self._profile.require_approval(question)
        try:
            await self._send_authorized_request("POST", url, json=body)
        except _TransientError as error:
            self._turn.has_unknown_outcome = error.may_have_taken_effect
            outcome = (
                _UNKNOWN_OUTCOME_MESSAGE if error.may_have_taken_effect else "Nothing was done."
            )
            raise Fault(f"{error} {outcome}") from None
        self._turn.completed_requests.add(question)

    async def _send_authorized_request(self, method: str, url: str, **options: Any) -> bytes:
        token = await self._oauth.get_access_token(self.account)
        status, data = await self._send_request(method, url, token, options)
        if status == 401:  # the request had no effect, so it is safe to repeat
            token = await self._oauth.get_access_token(self.account, rejected_token=token)
            status, data = await self._send_request(method, url, token, options)
        if status == 200:
            return data
        message = redact_secrets(f"Google answered {status}: {_parse_error_message(data)}", [token])
        if status >= 500 or status == 429 or b"ateLimitExceeded" in data:
            raise _TransientError(message, may_have_taken_effect=status >= 500)
        if status == 401 or b"insufficientPermissions" in data:
            message += " The user can send /google connect, and tick every box."
        raise (NotFoundError if status == 404 else Fault)(message)

    async def _send_request(
        self, method: str, url: str, token: str, options: Json
    ) -> tuple[int, bytes]:
        headers, data = {"Authorization": f"Bearer {token}"}, bytearray()
        try:
            async with self._client.stream(method, url, headers=headers, **options) as response:
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_RESPONSE_BYTES:
                        break
        except httpx2.RequestError as error:
            raise _TransientError(
                create_network_fault(error), not isinstance(error, _NOT_SENT_ERRORS)
            ) from None
        return response.status_code, bytes(data)


class NotFoundError(Fault):
    """There is no such message or calendar."""


def shorten_text(text: str, max_bytes: int = 200) -> str:
    return truncate_text(" ".join(text.split()), max_bytes)


def _parse_error_message(data: bytes) -> str:
    try:
        return shorten_text(json.loads(data)["error"]["message"], 400)
    except ValueError, LookupError, TypeError:
        return "no reason was given."
