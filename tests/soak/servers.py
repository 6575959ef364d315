"""Fake model and Telegram servers with fault injection."""

import io
import json
import re
from collections import deque

from moteclaw_host.sim.scripted import ScriptedModel
from moteclaw_host.sim.servers.telegram_api import BotApiError, FakeTelegramServer

# A request fault prevents the request from being handled; a response fault does not.
REQUEST_FAULTS = ("dropped request", "429", "502 page", "power cut before")
RESPONSE_FAULTS = (
    "truncated reply",
    "slow reply",
    "no reply",
    "malformed reply",
    "power cut after",
)
FAULTS = REQUEST_FAULTS[:-1] + RESPONSE_FAULTS[:-1]
_COLON = re.compile(rb'(?<=[^\\]"):')  # one that is outside any string


class FaultInjectionMixin:
    """Applies the next entry of `pending_faults` to each request. None means no fault."""

    is_down = False

    def enable_faults(self, rng, counters, max_delay_s, cut_power):
        """Install the handler. `max_delay_s` bounds slow replies and Retry-After."""
        self.rng, self.max_delay_s, self.cut_power = rng, max_delay_s, cut_power
        self.pending_faults, self._counters = deque(), counters
        handler = self._server.RequestHandlerClass
        self._server.RequestHandlerClass = type("FaultHandler", (_FaultHandlerMixin, handler), {})

    def pop_fault(self, allowed):
        with self._changed:
            if not self.pending_faults or self.pending_faults[0] not in allowed:
                return None
            if fault := self.pending_faults.popleft():
                self._counters[f"{self.name}: {fault}"] += 1
            return fault


class _FaultHandlerMixin:
    def do_POST(self):
        server, length = self.owner, int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length or server.is_down:
            self.close_connection = True
        elif fault := server.pop_fault(REQUEST_FAULTS):
            self._apply_request_fault(fault)
        else:
            self._apply_response_fault(
                self._capture_response(body), server.pop_fault((None, *RESPONSE_FAULTS))
            )

    def _capture_response(self, body):
        """Handle the request, and return the response bytes without sending them."""
        streams, self.rfile, self.wfile = (self.rfile, self.wfile), io.BytesIO(body), io.BytesIO()
        try:
            super().do_POST()
            return self.wfile.getvalue()
        finally:
            self.rfile, self.wfile = streams

    def _apply_request_fault(self, fault):
        server = self.owner
        if fault == "429":
            wait_s = server.rng.randint(1, max(1, int(server.max_delay_s)))
            headers = {"Content-Type": "application/json", "Retry-After": str(wait_s)}
            self._send_response_body(
                429, headers, json.dumps(server.create_rate_limit_body(wait_s)).encode()
            )
        elif fault == "502 page":
            self._send_response_body(
                502, {"Content-Type": "text/html"}, b"<html><h1>Bad Gateway</h1></html>"
            )
        else:
            self._drop_connection(fault)

    def _apply_response_fault(self, response, fault):
        server, rng = self.owner, self.owner.rng
        offset = rng.randrange(len(response)) if fault else 0
        if not fault:
            self.wfile.write(response)
        elif fault == "malformed reply":
            offset = rng.choice([colon.start() for colon in _COLON.finditer(response)])
            self.wfile.write(response[:offset] + b"#" + response[offset + 1 :])
        elif fault == "slow reply":
            for chunk in (response[:offset], response[offset:]):
                server.delay_response(rng.uniform(0, server.max_delay_s))
                self.wfile.write(chunk)
        else:
            self.wfile.write(response[:offset])
            server.delay_response(10 * server.max_delay_s * (fault == "no reply"))
            self._drop_connection(fault)

    def _send_response_body(self, status, headers, body):
        self.send_response_head(status, headers | {"Content-Length": str(len(body))})
        self.wfile.write(body)

    def _drop_connection(self, fault):
        self.close_connection = True
        if fault.startswith("power cut"):
            self.owner.cut_power()


class FaultyModel(FaultInjectionMixin, ScriptedModel):
    name = "model"

    def create_rate_limit_body(self, wait_s):
        return {"error": {"message": "Rate limit reached", "code": "rate_limit_exceeded"}}


class FaultyBotApi(FaultInjectionMixin, FakeTelegramServer):
    name = "Telegram"
    is_idle = False  # the client has started a long poll since the last message
    accepts_acks = True  # if false, updates are redelivered

    def create_rate_limit_body(self, wait_s):
        error = {"ok": False, "error_code": 429, "description": "Too Many Requests"}
        return error | {"parameters": {"retry_after": wait_s}}

    def push_update(self, update):
        with self._changed:
            self.is_idle = False
            return super().push_update(update)

    def handle_method(self, method, parameters):
        with self._changed:
            offset, is_long = (
                int(parameters.get("offset", 0)),
                int(parameters.get("timeout", 0)) > 10,
            )
            self.is_idle = is_long and all(update["update_id"] < offset for update in self.updates)
        if offset and not self.accepts_acks:
            raise BotApiError(502, "Bad Gateway")
        return super().handle_method(method, parameters)

    def pop_sent_messages(self):
        """Return `(chat, text)` for each message sent since the last call."""
        with self._changed:
            sent, self.sent = self.sent, []
            self.calls.clear()
        return [(int(message["chat_id"]), message["text"]) for message in sent]
