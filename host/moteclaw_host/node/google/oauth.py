"""The client of Google's authorisation server: PKCE code flow, token refresh and revocation."""

import asyncio
import contextlib
import json
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

import httpx2
from authlib.common.encoding import urlsafe_b64decode
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import AsyncOAuth2Client

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw.net.socket_cpython import get_tls_context
from moteclaw_host.node.google.accounts import (
    SCOPE_PREFIX,
    Account,
    AccountStore,
    AuthorizationAttempt,
)

_EXPIRY_MARGIN_S = 60
_INVALID_CLIENT_MESSAGE = (
    "Google does not accept google.client_id and google.client_secret. Check them."
)
_MESSAGE_BY_ERROR_CODE = {
    "access_denied": "Access was not allowed on Google's page.",
    "invalid_grant": "Google did not accept the code, which may be cut short or too old.",
    "invalid_client": _INVALID_CLIENT_MESSAGE,
    "deleted_client": _INVALID_CLIENT_MESSAGE,
    "unauthorized_client": "That access was given to another google.client_id. "
    "Send /google connect.",
}


class OAuthRejectedError(Fault):
    """Google rejected the request with the OAuth error `error_code`."""

    def __init__(self, error_code: str) -> None:
        super().__init__(
            _MESSAGE_BY_ERROR_CODE.get(error_code)
            or f"Google refused: {truncate_text(error_code, 60)!r}."
        )
        self.error_code = error_code


class OAuthClient:
    def __init__(self, settings: dict[str, Any], accounts: AccountStore) -> None:
        self._settings, self._accounts = settings, accounts
        self._refresh_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._token_url = self.build_url("oauth2.googleapis.com", "/token")

    def build_url(self, host: str, path: str) -> str:
        return (self._settings["google.url"] or f"https://{host}") + path

    def get_transport_options(self) -> dict[str, Any]:
        """Return the options for every HTTP client. The clients also honour HTTPS_PROXY."""
        settings = self._settings
        return {
            "verify": get_tls_context(settings["ca_file"]),
            "timeout": settings["google.timeout_s"],
        }

    async def begin_authorization(self, person: str, redirect_uri: str) -> str:
        """Return the authorisation URL. It replaces any earlier attempt by `person`."""
        scopes = [SCOPE_PREFIX + scope for scope in self._settings["google.scopes"]]
        verifier = secrets.token_urlsafe(64)
        async with self._open_client() as client:
            link, state = client.create_authorization_url(
                self.build_url("accounts.google.com", "/o/oauth2/v2/auth"),
                code_verifier=verifier,
                redirect_uri=redirect_uri,
                scope=["openid", "email", *scopes],
                access_type="offline",
                prompt="consent",  # otherwise a second grant has no refresh token
            )
        expires_at = time.time() + self._settings["google.connect_s"]
        self._accounts.save_attempt(
            AuthorizationAttempt(person, state, verifier, redirect_uri, expires_at)
        )
        return link

    async def finish_authorization(
        self, attempt: AuthorizationAttempt, parameters: Mapping[str, str]
    ) -> None:
        """Exchange the code in the redirect's query `parameters`, and store the account."""
        try:
            self._accounts.add_account(await self._exchange_code(attempt, parameters))
        except Fault as fault:
            self._accounts.save_attempt(
                replace(attempt, state="", code_verifier="", error_message=str(fault))
            )
            raise Fault(f"{fault} To try again, send /google connect.") from None

    async def get_access_token(self, account: Account, rejected_token: str = "") -> str:
        """Return a valid token other than `rejected_token`. Concurrent calls share one refresh."""
        async with self._refresh_locks[account.person]:
            latest = self._accounts.require_account(account.person)
            if latest.email != account.email:
                raise Fault("Another Google account has been connected meanwhile.")
            if (
                latest.access_token != rejected_token
                and time.time() < latest.expires_at - _EXPIRY_MARGIN_S
            ):
                return latest.access_token
            try:
                token = await self._refresh_access_token(latest.refresh_token)
            except OAuthRejectedError as error:
                if error.error_code == "invalid_grant":
                    revoked = replace(latest, refresh_token="", access_token="")
                    self._accounts.update_account(latest, revoked)
                    self._accounts.require_account(account.person)  # raises the reconnect Fault
                raise
            self._accounts.update_account(latest, _apply_token(latest, token))
            return str(token["access_token"])

    async def revoke_token(self, account: Account) -> None:
        async with self._open_client() as client:
            address = self.build_url("oauth2.googleapis.com", "/revoke")
            response = await client.revoke_token(address, account.refresh_token)
            if not (response.is_success or response.json()["error"] == "invalid_token"):
                raise Fault(f"Google answered {response.status_code}.")

    async def verify_client_credentials(self) -> None:
        """Refresh a dummy token. Google validates the client first, so the error is decisive."""
        try:
            await self._refresh_access_token("none")
        except OAuthRejectedError as error:
            if error.error_code != "invalid_grant":
                raise

    async def _exchange_code(
        self, attempt: AuthorizationAttempt, parameters: Mapping[str, str]
    ) -> Account:
        if "error" in parameters:
            raise OAuthRejectedError(parameters["error"])
        if not parameters.get("code"):
            raise Fault("That address has no code in it.")
        async with self._open_client() as client:
            token = await client.fetch_token(
                self._token_url,
                code=parameters["code"],
                code_verifier=attempt.code_verifier,
                redirect_uri=attempt.redirect_uri,
            )
            # The token came directly from Google over TLS, so its signature is not verified.
            claims = json.loads(urlsafe_b64decode(token["id_token"].split(".")[1].encode()))
            if "refresh_token" not in token:
                raise Fault("Google returned no refresh token. Open the link just as it is sent.")
            return Account(
                person=attempt.person,
                email=claims["email"],
                scopes=token["scope"].split(),
                refresh_token=token["refresh_token"],
                access_token=token["access_token"],
                expires_at=token["expires_at"],
            )

    async def _refresh_access_token(self, refresh_token: str) -> Mapping[str, Any]:
        async with self._open_client() as client:
            return await client.refresh_token(self._token_url, refresh_token)

    @contextlib.asynccontextmanager
    async def _open_client(self) -> AsyncIterator[AsyncOAuth2Client]:
        """Yield a client. Its Faults omit requests and responses, which hold tokens."""
        try:
            async with AsyncOAuth2Client(
                self._settings["google.client_id"],
                self._settings["google.client_secret"],
                token_endpoint_auth_method="client_secret_post",
                revocation_endpoint_auth_method="none",
                code_challenge_method="S256",
                **self.get_transport_options(),
            ) as client:
                yield client
        except OAuthError as error:
            raise OAuthRejectedError(str(error.error)) from None
        except httpx2.HTTPStatusError as error:
            raise Fault(f"Google answered {error.response.status_code}.") from None
        except httpx2.RequestError as error:
            raise create_network_fault(error) from None
        except ValueError, LookupError:
            raise Fault("Google's answer could not be understood.") from None


def create_network_fault(error: httpx2.RequestError) -> Fault:
    cause = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
    return Fault(f"Cannot reach Google ({cause}). Check the network.")


def _apply_token(account: Account, token: Mapping[str, Any]) -> Account:
    """Return `account` updated from a refresh response, in which `scope` is optional."""
    return replace(
        account,
        scopes=token["scope"].split() if "scope" in token else account.scopes,
        refresh_token=token["refresh_token"],
        access_token=token["access_token"],
        expires_at=token["expires_at"],
    )
