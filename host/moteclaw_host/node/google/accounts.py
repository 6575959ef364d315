"""Stores each user's tokens and latest authorisation attempt, for all of a profile's processes."""

import hmac
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from moteclaw import Fault
from moteclaw_host.common import document_schema, storage
from moteclaw_host.common.json_records import Key, decode_record, encode_record
from moteclaw_host.node.base.profile import Profile

SCOPE_PREFIX = "https://www.googleapis.com/auth/"
PERMISSIONS_BY_SCOPE = {  # what each scope allows
    "gmail.readonly": ("read mail",),
    "gmail.send": ("send mail",),
    "calendar.readonly": ("read events",),
    "calendar.events": ("read events", "create events"),
}
_ACCOUNT_SHAPE = dict.fromkeys(("person", "email", "refresh_token", "access_token"), str)
_ATTEMPT_SHAPE = dict.fromkeys(("person", "state", "verifier", "redirect_uri", "failure"), str)
_DOCUMENT_SHAPE = {
    "accounts": {str: {**_ACCOUNT_SHAPE, "scopes": [str], "expires_at": int | float}},
    "attempts": {str: {**_ATTEMPT_SHAPE, "expires_at": int | float}},
}


@dataclass
class Account:
    person: Annotated[str, Key("person")]
    email: Annotated[str, Key("email")]
    scopes: Annotated[list[str], Key("scopes")]  # those that Google granted
    # Empty once Google has rejected it.
    refresh_token: Annotated[str, Key("refresh_token")] = field(repr=False)
    access_token: Annotated[str, Key("access_token")] = field(repr=False)
    expires_at: Annotated[float, Key("expires_at")]


@dataclass
class AuthorizationAttempt:
    person: Annotated[str, Key("person")]
    state: Annotated[str, Key("state")] = field(repr=False)  # "" once it is used
    code_verifier: Annotated[str, Key("verifier")] = field(repr=False)
    redirect_uri: Annotated[str, Key("redirect_uri")]
    expires_at: Annotated[float, Key("expires_at")]
    error_message: Annotated[str, Key("failure")] = ""


class AccountStore:
    def __init__(self, profile: Profile) -> None:
        self._settings, self._path = profile.settings, profile.state_directory / "google.json"

    @property
    def gateway_port(self) -> int | None:
        """Where the last gateway listened, which its command line may have decided."""
        return storage.read_document(self._path).get("gateway_port")

    @gateway_port.setter
    def gateway_port(self, port: int) -> None:
        with storage.edit_document(self._path) as document:
            document["gateway_port"] = port

    def list_accounts(self) -> list[Account]:
        accounts = document_schema.read_validated(self._path, _DOCUMENT_SHAPE).get("accounts", {})
        return [decode_record(Account, entry) for entry in accounts.values()]

    def get(self, person: str) -> Account | None:
        return next((account for account in self.list_accounts() if account.person == person), None)

    def require_account(self, person: str) -> Account:
        """Return the account of `person`. Raise Fault if it is missing or revoked."""
        if not (account := self.get(person)):
            raise Fault("To connect a Google account, send /google connect.")
        if not account.refresh_token:
            raise Fault(
                f"Google has ended the access to {account.email}: it was revoked, or the Cloud "
                "project is in Testing, where it lasts 7 days. To reconnect, send /google connect."
            )
        return account

    def list_permissions(self, account: Account) -> list[str]:
        """Return the permissions that both the account's grant and `google.scopes` allow."""
        granted = list_scope_permissions(
            scope for scope in PERMISSIONS_BY_SCOPE if SCOPE_PREFIX + scope in account.scopes
        )
        return [
            permission
            for permission in list_scope_permissions(self._settings["google.scopes"])
            if permission in granted
        ]

    def add_account(self, account: Account) -> None:
        with storage.edit_document(self._path) as document:
            document.setdefault("accounts", {})[account.person] = encode_record(account)

    def update_account(self, account: Account, updated: Account) -> None:
        """Store `updated`, unless `account` has been disconnected or replaced meanwhile."""
        with storage.edit_document(self._path) as document:
            stored = document.get("accounts", {}).get(account.person, {})
            if stored.get("refresh_token") == account.refresh_token:
                stored.update(encode_record(updated))

    def remove_account(self, person: str) -> None:
        with storage.edit_document(self._path) as document:
            for table in ("accounts", "attempts"):
                document.get(table, {}).pop(person, None)

    def get_attempt(self, person: str) -> AuthorizationAttempt | None:
        stored = (
            document_schema.read_validated(self._path, _DOCUMENT_SHAPE)
            .get("attempts", {})
            .get(person)
        )
        return decode_record(AuthorizationAttempt, stored) if stored else None

    def save_attempt(self, attempt: AuthorizationAttempt) -> None:
        with storage.edit_document(self._path) as document:
            document.setdefault("attempts", {})[attempt.person] = encode_record(attempt)

    def consume_attempt(self, state: str, person: str | None = None) -> AuthorizationAttempt | None:
        """Return the unexpired attempt with this OAuth `state`, if any, and invalidate it."""
        with storage.edit_document(self._path) as document:
            for stored in document.get("attempts", {}).values():
                state_matches = state and hmac.compare_digest(ascii(stored["state"]), ascii(state))
                person_matches = person in (None, stored["person"])
                if state_matches and person_matches and time.time() < stored["expires_at"]:
                    attempt = decode_record(AuthorizationAttempt, stored)
                    stored.update(state="", verifier="")
                    return attempt
        return None


def list_scope_permissions(scopes: Iterable[str]) -> list[str]:
    return list(
        dict.fromkeys(permission for scope in scopes for permission in PERMISSIONS_BY_SCOPE[scope])
    )
