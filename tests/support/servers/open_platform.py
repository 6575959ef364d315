"""The base class of the fake Feishu, DingTalk and QQ servers."""

import ssl
import uuid

import trustme
from aiohttp import web

from support.servers.chat_service import FakeChatService


class FakeOpenPlatform(FakeChatService):
    """A fake service that issues revocable tokens, and returns the errors that a test queues."""

    secret = "Zq8vN3xK7mW2pL5tR9cB4hD6"

    def __init__(self):
        super().__init__()
        self.tokens, self.tickets, self.files = [], [], {}
        self.queued_errors = []  # for the next messages, as arguments of `build_error_response`
        self._valid_credentials = set()

    def build_error_response(self, code, reason="refused", status=400):
        return web.json_response({"code": code, "message": reason}, status=status)

    def pop_error_response(self):
        """Return the error response for the next message, or None to accept it."""
        if self.is_failing:
            return web.Response(status=502, text="<html>Bad Gateway</html>")
        return self.build_error_response(*self.queued_errors.pop(0)) if self.queued_errors else None

    def is_valid_secret(self, secret):
        return self.accepts_credentials and secret == self.secret

    def issue_credential(self, issued):
        """Create a credential, and append it to `issued`: `tokens` or `tickets`."""
        issued.append(credential := uuid.uuid4().hex)
        self._valid_credentials.add(credential)
        return credential

    def is_valid_token(self, token):
        return token in self._valid_credentials and token in self.tokens

    def redeem_ticket(self, ticket):
        is_valid = ticket in self._valid_credentials and ticket in self.tickets
        self._valid_credentials.discard(ticket)
        return is_valid

    def revoke_tokens(self):
        self._valid_credentials.clear()

    def check_protocol(self, condition, violation):
        if not condition:
            self.violations.append(violation)

    async def read_json_body(self, request):
        self.check_protocol(request.content_type == "application/json", request.content_type)
        return await request.json()

    def store_file(self, data):
        self.files[key := uuid.uuid4().hex] = data
        return key

    async def serve_file(self, request):
        self.check_protocol(
            not any(t in str(request.headers) for t in self.tokens), "a token, to storage"
        )
        return web.Response(body=self.files[request.match_info["key"]])

    @property
    def socket_origin(self):
        return self.origin.replace("http", "ws", 1)

    async def enable_tls(self, ca_file):
        """Switch to TLS, with a new root certificate that is written to `ca_file`."""
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(ca_file)
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()
        self.origin = f"https://127.0.0.1:{self._runner.addresses[-1][1]}"
