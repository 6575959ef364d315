"""The `/google` command and the OAuth callback page."""

import html
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Protocol
from urllib.parse import parse_qsl

from moteclaw import Fault
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base.chats import current_sender
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.google.accounts import AccountStore, list_scope_permissions
lazy from moteclaw_host.node.google.oauth import OAuthClient

_INVALID_LINK_MESSAGE = "That link is used, expired or replaced by a newer one."
_REDIRECT_URI_PATTERN = re.compile(r"https://|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/|$)")
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{0}</title><h1>{0}</h1><p>{1}</p></html>"""


class AuthorizationContext(Protocol):
    """The members of the `Google` extension that authorization uses."""

    assistant: Assistant
    profile: Profile
    accounts: AccountStore

    @property
    def oauth(self) -> OAuthClient: ...
    @property
    def redirect_uri(self) -> str: ...


async def handle_command(context: AuthorizationContext, arguments: str) -> str:
    sender = current_sender.get()
    if not (sender and sender.is_private):
        raise Fault("Others could see the answer here. Send /google in a private chat with me.")
    if query := re.search(r"\?([^\s<>|\"'`#]+)", arguments):  # chat services wrap links in markup
        parameters = dict(parse_qsl(query[1].replace("&amp;", "&")))
        if not (
            attempt := context.accounts.consume_attempt(parameters.get("state", ""), sender.name)
        ):
            raise Fault(f"{_INVALID_LINK_MESSAGE} {_format_attempt_status(context, sender.name)}")
        await context.oauth.finish_authorization(attempt, parameters)
        return _format_account_status(context, sender.name)
    match arguments.lower():
        case "connect":
            return await _start_authorization(context, sender.name)
        case "poll":
            return _format_attempt_status(context, sender.name)
        case "status" | "":
            return _format_account_status(context, sender.name)
        case "disconnect":
            return await _disconnect_account(context, sender.name)
    raise Fault("Write it as /google connect, poll, status or disconnect.")


async def handle_callback(
    contexts: Iterable[AuthorizationContext], parameters: Mapping[str, str]
) -> tuple[int, str]:
    """Return `(status_code, html)`. The OAuth state alone identifies the user and the profile."""
    for context in contexts:
        if attempt := context.accounts.consume_attempt(parameters.get("state", "")):
            break
    else:
        return 400, _render_page(
            "Nothing was changed", f"{_INVALID_LINK_MESSAGE} In your chat, send /google poll."
        )
    try:
        await context.oauth.finish_authorization(attempt, parameters)
        status, title, text = 200, "Connected", _format_account_status(context, attempt.person)
    except Fault as fault:
        status, title, text = 400, "Not connected", str(fault)
    channel, chat = context.assistant.resolve_chat(attempt.person)
    if channel:
        await channel.send(chat, "notice", text)
    return status, _render_page(
        title, f"{text} This is for {attempt.person}, with {context.profile.name}."
    )


async def check_configuration(context: AuthorizationContext) -> str:
    """Verify the settings and the client credentials for `doctor`. Raise Fault if invalid."""
    _check_settings(context)
    await context.oauth.verify_client_credentials()
    connected_count = sum(
        bool(account.refresh_token) for account in context.accounts.list_accounts()
    )
    return f"{connected_count} connected; the redirect URI is {context.redirect_uri}"


def _check_settings(context: AuthorizationContext) -> None:
    if not context.profile.settings["google.client_secret"]:
        raise Fault("google.client_secret is not set. It is shown when the client is made.")
    if not _REDIRECT_URI_PATTERN.match(context.redirect_uri):
        raise Fault(
            "Google sends a browser only to https or to loopback. Correct google.redirect_uri, "
            "or unset it: connecting works from any computer without it."
        )


async def _start_authorization(context: AuthorizationContext, person: str) -> str:
    _check_settings(context)
    settings = context.profile.settings
    link = await context.oauth.begin_authorization(person, context.redirect_uri)
    return (
        f"Open this within {math.ceil(settings['google.connect_s'] / 60)} min, and give it to "
        f"nobody else:\n{link}\n\nIf your browser then ends on a page that does not load, "
        "copy that page's address and send it here."
    )


def _format_attempt_status(context: AuthorizationContext, person: str) -> str:
    attempt = context.accounts.get_attempt(person)
    if attempt and attempt.error_message:
        account_status = _format_account_status(context, person)
        return f"The last attempt failed. {attempt.error_message} {account_status}"
    if attempt and attempt.state:
        if time.time() >= attempt.expires_at:
            return f"The link has expired. {_format_account_status(context, person)}"
        return "Waiting for you to open the link, or to send the address that it led to."
    return _format_account_status(context, person)


def _format_account_status(context: AuthorizationContext, person: str) -> str:
    try:
        account = context.accounts.require_account(person)
    except Fault as fault:
        return str(fault)
    granted = context.accounts.list_permissions(account)
    requested = list_scope_permissions(context.profile.settings["google.scopes"])
    text = f"Connected to {account.email}. I may {', '.join(granted) or 'do nothing'}."
    if missing := ", ".join(permission for permission in requested if permission not in granted):
        text += f" To let me also {missing}, send /google connect and tick every box."
    return text


async def _disconnect_account(context: AuthorizationContext, person: str) -> str:
    account = context.accounts.get(person)
    context.accounts.remove_account(person)
    if not account:
        return "No Google account was connected."
    for read_only in (False, True):  # the history is no longer marked as confidential
        context.assistant.get_conversation(person, read_only).transcript.clear()
    try:
        if account.refresh_token:
            await context.oauth.revoke_token(account)
    except Fault as fault:
        return (
            f"Disconnected from {account.email}, but Google was not told. {fault} "
            "Remove the access at https://myaccount.google.com/connections"
        )
    return (
        f"Disconnected from {account.email}, and revoked at Google. "
        "Your private conversation was cleared, with the Google data in it."
    )


def _render_page(title: str, text: str) -> str:
    return _PAGE_TEMPLATE.format(title, html.escape(text))
