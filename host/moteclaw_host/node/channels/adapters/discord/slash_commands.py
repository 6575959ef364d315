"""Discord slash commands. Each is converted to the equivalent text command."""

import logging
from typing import Any, NamedTuple

import discord
from discord.http import MultipartParameters, Route

_COMMAND_TYPE, _STRING_TYPE = 1, 3  # a slash command and a subcommand have the same type
_GUILD_CONTEXT, _DM_CONTEXT = 0, 1
_EXPIRED_TOKEN_CODES = (10015, 50027)  # unknown webhook; invalid webhook token
_PRIVATE_COMMANDS = ("/google", "/memory")


def _build_command(name: str, description: str, *options: dict[str, Any]) -> dict[str, Any]:
    return {"type": _COMMAND_TYPE, "name": name, "description": description, "options": options}


def _build_string_option(name: str, description: str, required: bool = True) -> dict[str, Any]:
    return {"type": _STRING_TYPE, "name": name, "description": description, "required": required}


def _build_setting_command(name: str, setting_label: str) -> dict[str, Any]:
    value = _build_string_option("value", f"The new {setting_label}, or default", required=False)
    return _build_command(name, f"Show or set this conversation's {setting_label}", value)


COMMANDS = [
    command | {"contexts": (_GUILD_CONTEXT, _DM_CONTEXT)}
    for command in (
        _build_command("help", "List the commands"),
        _build_command(
            "claw",
            "Talk to the agent",
            _build_string_option("prompt", "What to say, or any /command"),
        ),
        _build_command("new", "Forget this conversation, and keep its settings"),
        _build_command("reset", "Forget this conversation and its settings"),
        _build_command("stop", "End this conversation's turn and background work"),
        _build_command("safe", "Put every output in its safe state until /resume"),
        _build_command("resume", "Let rules and commands drive the outputs again"),
        _build_command("yes", "Approve what the agent is asking to do"),
        _build_command("always", "Approve it, now and in future"),
        _build_command("no", "Decline what the agent is asking to do"),
        _build_command("tools", "List the agent's tools"),
        _build_setting_command("model", "model"),
        _build_setting_command("temp", "temperature"),
        _build_setting_command("tokens", "max_tokens"),
        _build_command(
            "persona",
            "The agent's persona",
            _build_command("show", "Show the persona"),
            _build_command(
                "set", "Replace the persona", _build_string_option("text", "The new persona")
            ),
        ),
        _build_command(
            "memory",
            "The agent's saved notes",
            _build_command(
                "search",
                "Search the saved notes",
                _build_string_option("query", "The words to look for"),
            ),
        ),
        _build_command(
            "google",
            "Your Google account",
            _build_command("connect", "Link your Google account"),
            _build_command(
                "poll",
                "See whether the link has been made",
                _build_string_option(
                    "address", "That of the page that did not load, if any", required=False
                ),
            ),
            _build_command("status", "Show your linked account"),
            _build_command("disconnect", "Unlink your account"),
        ),
    )
]


class InteractionResponder(NamedTuple):
    """Sends the responses to one slash command. Its token is valid for 15 minutes."""

    token: str
    ephemeral_user_id: str  # the only user who sees responses, or "" for the whole chat

    @classmethod
    def from_context(cls, context: str) -> InteractionResponder:
        return cls(*context.split(" "))

    @property
    def context(self) -> str:
        return " ".join(self)

    async def defer_response(self, client: discord.Client, interaction_id: int) -> None:
        """Acknowledge the interaction, due within 3 seconds. This sets its visibility."""
        path = "/interactions/{webhook_id}/{webhook_token}/callback"
        route = Route("POST", path, webhook_id=interaction_id, webhook_token=self.token)
        response_type = discord.InteractionResponseType.deferred_channel_message.value
        flags = discord.MessageFlags(ephemeral=bool(self.ephemeral_user_id)).value
        await client.http.request(route, json={"type": response_type, "data": {"flags": flags}})

    async def send_response(self, client: discord.Client, body: MultipartParameters) -> bool:
        """Send a response, and return False if the token has expired."""
        options: dict[str, Any] = {"form": body.multipart} if body.files else {"json": body.payload}
        try:
            await client.http.request(
                self._build_route(client, "POST"), files=body.files, **options
            )
        except discord.HTTPException as error:
            if error.code in _EXPIRED_TOKEN_CODES:
                return False
            raise
        return True

    async def delete_response(self, client: discord.Client) -> None:
        await client.http.request(self._build_route(client, "DELETE", "/messages/@original"))

    def _build_route(self, client: discord.Client, method: str, suffix: str = "") -> Route:
        path = "/webhooks/{webhook_id}/{webhook_token}" + suffix
        return Route(method, path, webhook_id=client.application_id, webhook_token=self.token)


async def register_commands(client: discord.Client, log: logging.Logger) -> bool:
    """Register `COMMANDS`, and return whether it worked. Text works without them."""
    route = Route("PUT", "/applications/{application}/commands", application=client.application_id)
    try:
        await client.http.request(route, json=COMMANDS)
    except (discord.HTTPException, discord.RateLimited) as error:
        log.warning("Discord rejected the slash commands: %s", error)
        return False
    return True


def format_command(interaction_data: Any) -> str:
    """Return the text command for `interaction_data`, such as `/persona set TEXT`."""
    return f"/{_format_option(interaction_data)}".removeprefix("/claw ").strip()


def is_private_command(text: str) -> bool:
    """Return whether only the sender may see the response."""
    return text.lower().startswith(_PRIVATE_COMMANDS)


def _format_option(option: dict[str, Any]) -> str:
    if "value" in option:
        return str(option["value"])
    return " ".join([option["name"], *map(_format_option, option.get("options", ()))])
