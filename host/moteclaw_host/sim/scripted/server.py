"""The HTTP server of the scripted model."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol

from moteclaw_host.sim.scripted import chat_completions, messages, responses
from moteclaw_host.sim.scripted.script import (
    Error,
    Exchange,
    InvalidRequestError,
    Raw,
    Reply,
    check_request,
    validate_exchange,
)
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer

Action = Reply | Error | Raw
Script = Callable[[Exchange], Action]


class _WireProtocol(Protocol):
    """A module that implements the server's side of one model protocol."""

    def parse_request(self, exchange: Exchange) -> None: ...

    def stream_reply(self, reply: Reply, exchange: Exchange) -> Iterable[object]: ...


_HANG_DURATION_S = 86_400
_PROTOCOLS: dict[str, _WireProtocol] = {
    "/v1/chat/completions": chat_completions,
    "/v1/responses": responses,
    "/v1/messages": messages,
}


class ScriptedModel(LoopbackServer):
    """Serves all three protocols on the loopback address, over TLS unless `tls` is false.

    `script` maps each request to an action. By default it returns the actions queued by `play`.
    """

    key = "scripted-key"

    def __init__(
        self,
        script: Script | None = None,
        *,
        tls: bool = True,
        address: str = "127.0.0.1",
        authority: Any = None,
    ) -> None:
        self.script = script or self._pop_action
        self.exchanges: list[Exchange] = []
        self.rejections: list[str] = []
        self._actions: list[Action] = []
        self._expected_reasoning: dict[str, str] = {}
        self._ids = itertools.count(1)
        super().__init__(_Handler, tls, address, authority)
        self.url = self.origin + "/v1"

    def get_settings(self, provider: str = "custom") -> dict[str, Any]:
        """Return agent settings. `openai` uses Responses, `anthropic` Messages, and others Chat."""
        account = {"provider": provider, "model": "scripted", "api_key": self.key}
        return account | {"base_url": self.url, "ca_file": self.ca_file}

    def play(self, *actions: Action | str) -> None:
        self._actions += [
            Reply(action) if isinstance(action, str) else action for action in actions
        ]

    def select_action(
        self, protocol: _WireProtocol, data: bytes, headers: dict[str, str]
    ) -> tuple[Action, Exchange]:
        exchange = Exchange({}, len(data), headers)
        authorization = headers.get("authorization", "")
        if protocol is messages and "x-api-key" in headers:
            authorization = f"Bearer {headers['x-api-key']}"
        if authorization != f"Bearer {self.key}":
            return Error(
                401, f"Incorrect API key provided: {authorization}", "invalid_api_key"
            ), exchange
        try:
            check_request(
                headers.get("content-type") == "application/json", "The body must be JSON"
            )
            exchange.body = json.loads(data.decode(), parse_constant=_reject_json_constant)
            json.dumps(exchange.body, ensure_ascii=False).encode()  # no escaped lone surrogates
            check_request(exchange.body["stream"] is True, "The scripted model only streams")
            check_request(exchange.body["model"], "model is required")
            protocol.parse_request(exchange)
            validate_exchange(exchange, self._expected_reasoning)
        except (InvalidRequestError, ValueError, KeyError, TypeError, AttributeError) as error:
            self.rejections.append(repr(error))
            return Error(400, repr(error)), exchange
        self.exchanges.append(exchange)
        action = self.script(exchange)
        if isinstance(action, Reply):
            calls = [
                dataclasses.replace(call, id=call.id or f"call_{next(self._ids)}")
                for call in action.calls
            ]
            action = dataclasses.replace(action, calls=calls)
            self._expected_reasoning |= {call.id: action.reasoning for call in calls[:1]}
        return action, exchange

    def _pop_action(self, exchange: Exchange) -> Action:
        if not self._actions:
            self.rejections.append("The script has ended")
            return Error(400, "The script has ended")
        return self._actions.pop(0)


def _reject_json_constant(constant: str) -> NoReturn:
    raise InvalidRequestError(f"{constant} is not JSON")


class _Handler(LoopbackHandler):
    owner: ScriptedModel

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers["content-length"]))
        if len(data) < int(self.headers["content-length"]):  # the client died while it sent this
            self.close_connection = True
            return
        if not (protocol := _PROTOCOLS.get(self.path)):
            self._send_error(Error(404, f"Unknown request URL: POST {self.path}"))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        action, exchange = self.owner.select_action(protocol, data, headers)
        if isinstance(action, Error):
            self._send_error(action)
        elif isinstance(action, Reply):
            self.owner.delay_response(action.delay_s)
            self._send_event_stream(
                protocol.stream_reply(action, exchange), action.event_interval_s
            )
        else:
            self.wfile.write(action.data)
            if action.then == "hang":
                self.owner.delay_response(_HANG_DURATION_S)
            self.close_connection = action.then != "keep"

    def _send_error(self, error: Error) -> None:
        details = {"message": error.message, "code": error.code, "param": None}
        body = json.dumps({"type": "error", "error": details}).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        self.send_response_head(error.status, headers | error.headers)
        self.wfile.write(body)

    def _send_event_stream(self, events: Iterable[Any], event_interval_s: float) -> None:
        self.send_response_head(
            200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        )
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            text = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
            chunk = f"{name}data: {text}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if event_interval_s:
                self.owner.delay_response(event_interval_s)
        self.wfile.write(b"0\r\n\r\n")
