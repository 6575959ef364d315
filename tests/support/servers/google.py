"""A fake of Google's authorisation server, Gmail and Calendar, as strict as their documentation."""

import base64
import hashlib
import html
import json
import re
import secrets
import ssl
import threading
import urllib.request
from datetime import UTC, datetime
from email import message_from_bytes, policy
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer

CLIENT_ID, CLIENT_SECRET = "1234-abc.apps.googleusercontent.com", "GOCSPX-not-a-real-secret"
SCOPE_PREFIX = "https://www.googleapis.com/auth/"
KNOWN_SCOPES = {"gmail.readonly", "gmail.send", "calendar.readonly", "calendar.events"}
DROP_RESPONSE = "do it, and hang up"


class GoogleHttpError(Exception):
    def __init__(self, status, reason, message=""):
        self.status, self.reason, self.message = status, reason, message or reason


def check_request(condition, status=400, reason="invalid_request"):
    if not condition:
        raise GoogleHttpError(status, reason)


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).decode()


class FakeGoogle(LoopbackServer):
    def __init__(self, authority):
        self.codes, self.grants, self.access_tokens = {}, {}, {}
        self.issued_secrets = []
        self.mail, self.events = {}, {}  # by address
        self.sent, self.calls = [], []
        self.faults = {}  # by path suffix: a GoogleHttpError or DROP_RESPONSE per request
        self.lock = threading.Lock()
        super().__init__(_Handler, authority=authority)

    def get_settings(self):
        return {
            "google.client_id": CLIENT_ID,
            "google.client_secret": CLIENT_SECRET,
            "google.url": self.origin,
        }

    def grant_consent(self, text, user="ann@gmail.com", untick=(), deny=False):
        """Open the link in `text` as a browser would, and return the redirect URL."""
        link = re.search(rf"{re.escape(self.origin)}/\S+", text)[0]
        choices = json.dumps({"user": user, "untick": untick, "deny": deny})
        context = ssl.create_default_context()
        self.authority.configure_trust(context)
        browser = urllib.request.OpenerDirector()  # which follows no redirect
        browser.add_handler(urllib.request.HTTPSHandler(context=context))
        with browser.open(urllib.request.Request(link, headers={"Cookie": choices})) as response:
            assert response.status == 302, response.read()
            return response.headers["Location"]

    def add_mail(self, data, user="ann@gmail.com", timestamp=1_814_400_000):  # 2027-07-01 00:00 UTC
        message_id = secrets.token_hex(8)
        self.mail.setdefault(user, {})[message_id] = data, timestamp
        return message_id

    def count_requests(self, path):
        return sum(called.endswith(path) for called in self.calls)

    def handle_authorization(self, query, browser):
        uri, scopes = urlsplit(query["redirect_uri"]), query["scope"].split()
        check_request(query["client_id"] == CLIENT_ID, 401, "invalid_client")
        check_request(uri.scheme == "https" or uri.hostname in ("127.0.0.1", "::1", "localhost"))
        check_request(query["response_type"] == "code" and query["code_challenge_method"] == "S256")
        check_request(re.fullmatch(r"[\w-]{43}", query["code_challenge"]))
        check_request(
            {*scopes} <= {"openid", "email", *(SCOPE_PREFIX + scope for scope in KNOWN_SCOPES)}
        )
        answer = {"state": query["state"], "error": "access_denied"}
        if not browser["deny"]:
            scopes = [s for s in scopes if s.removeprefix(SCOPE_PREFIX) not in browser["untick"]]
            scope = " ".join(SCOPE_PREFIX + "userinfo.email" if s == "email" else s for s in scopes)
            answer = {"state": query["state"], "code": self._issue_secret("4/"), "scope": scope}
            self.codes[answer["code"]] = query | {"user": browser["user"], "scope": scope}
        return f"{query['redirect_uri']}?{urlencode(answer)}"

    def token(self, form):
        client = form.get("client_id"), form.get("client_secret")
        check_request(client == (CLIENT_ID, CLIENT_SECRET), 401, "invalid_client")
        if form["grant_type"] == "refresh_token":
            check_request(grant := self.grants.get(form["refresh_token"]), 400, "invalid_grant")
            answer = {}
        else:
            check_request(form["grant_type"] == "authorization_code", 400, "unsupported_grant_type")
            check_request(grant := self.codes.pop(form["code"], None), 400, "invalid_grant")
            check_request(
                form["redirect_uri"] == grant["redirect_uri"], 400, "redirect_uri_mismatch"
            )
            check_request(re.fullmatch(r"[\w.~-]{43,128}", form["code_verifier"]))
            proof = encode_base64url(
                hashlib.sha256(form["code_verifier"].encode()).digest()
            ).rstrip("=")
            check_request(proof == grant["code_challenge"], 400, "invalid_grant")
            claims = json.dumps({"aud": CLIENT_ID, "sub": "1", "email": grant["user"]})
            answer = {"id_token": f"e30.{encode_base64url(claims.encode()).rstrip('=')}.c2ln"}
            is_first = all(other["user"] != grant["user"] for other in self.grants.values())
            if grant.get("access_type") == "offline" and (
                is_first or grant.get("prompt") == "consent"
            ):
                answer["refresh_token"] = self._issue_secret("1//")
                self.grants[answer["refresh_token"]] = grant
        self.access_tokens[token := self._issue_secret("ya29.")] = grant
        more = {"expires_in": 3599, "scope": grant["scope"], "token_type": "Bearer"}
        return answer | more | {"access_token": token}

    def revoke(self, form):
        check_request(
            grant := (self.grants | self.access_tokens).get(form["token"]), 400, "invalid_token"
        )
        self.revoke_user_tokens(grant["user"])
        return {}

    def revoke_user_tokens(self, user="ann@gmail.com"):
        for table in (self.grants, self.access_tokens):
            for token in [token for token, grant in table.items() if grant["user"] == user]:
                del table[token]

    def handle_api_request(self, method, path, query, body, bearer):
        check_request(
            grant := self.access_tokens.get(bearer.removeprefix("Bearer ")), 401, "authError"
        )
        messages = "/gmail/v1/users/me/messages"
        events = "/calendar/v3/calendars/([^/]+)/events"
        for route, action, scopes in (
            (f"GET {messages}", self._list_mail, {"gmail.readonly"}),
            (f"GET {messages}/([0-9a-f]+)", self._get_mail, {"gmail.readonly"}),
            (f"POST {messages}/send", self._send_mail, {"gmail.send"}),
            (f"GET {events}", self._list_events, {"calendar.readonly", "calendar.events"}),
            (f"POST {events}", self._insert_event, {"calendar.events"}),
        ):
            if match := re.fullmatch(route, f"{method} {path}"):
                granted = {scope.removeprefix(SCOPE_PREFIX) for scope in grant["scope"].split()}
                check_request(granted & scopes, 403, "insufficientPermissions")
                query.pop("fields", None)
                arguments = json.loads(body) if method == "POST" else query
                return action(grant["user"], *map(unquote, match.groups()), **arguments)
        raise GoogleHttpError(404, "notFound")

    def _list_mail(self, user, q="", maxResults="100", pageToken=""):
        mail = reversed(self.mail.get(user, {}).items())
        matches = [{"id": key, "threadId": key} for key, (data, _) in mail if q.encode() in data]
        answer = _paginate_items("messages", matches, int(maxResults), pageToken, q)
        return {key: value for key, value in answer.items() if value} | {"resultSizeEstimate": 0}

    def _get_mail(self, user, message_id, format, metadataHeaders=()):
        check_request(message_id in self.mail.get(user, {}), 404, "notFound")
        data, at = self.mail[user][message_id]
        if format == "raw":
            return {"raw": encode_base64url(data)}
        check_request(format == "metadata")
        requested_headers = [name.lower() for name in metadataHeaders]
        headers = message_from_bytes(data.partition(b"\n\n")[0][:9999]).items()
        headers = [
            {"name": n, "value": str(v)} for n, v in headers if n.lower() in requested_headers
        ]
        return {
            "id": message_id,
            "threadId": message_id,
            "labelIds": ["UNREAD", "INBOX"],
            "snippet": html.escape(data[:9999].partition(b"\n\n")[2][:99].decode(errors="ignore")),
            "payload": {"headers": headers},
            "internalDate": str(at * 1000),
        }

    def _send_mail(self, user, raw, threadId=None):
        check_request(
            re.fullmatch(r"[\w-]+=*", raw) and threadId in (None, *self.mail.get(user, {}))
        )
        message = message_from_bytes(base64.urlsafe_b64decode(raw), policy=policy.default)
        check_request(message["To"] and message["From"] == user and not message.defects)
        self.sent.append((message, threadId))
        return {"id": "5e47", "threadId": threadId or "5e47", "labelIds": ["SENT"]}

    def _list_events(
        self, user, calendar, timeMin, singleEvents, orderBy, maxResults, **more
    ):  # fmt: skip
        check_request(calendar in ("primary", user), 404, "notFound")
        check_request(singleEvents == "true" and orderBy == "startTime")
        check_request(more.keys() <= {"timeMax", "q", "pageToken"})
        since, until = (
            _parse_time(timeMin),
            _parse_time(more.get("timeMax", "9999-01-01T00:00:00Z")),
        )
        check_request(since < until, 400, "timeRangeEmpty")
        matches = [
            event
            for event in sorted(
                self.events.get(user, []), key=lambda it: _parse_event_time(it["start"])
            )
            if _parse_event_time(event["end"]) > since and _parse_event_time(event["start"]) < until
            if more.get("q", "") in event.get("summary", "")
        ]
        token, search = more.get("pageToken", ""), (since, until, more.get("q"))
        # empty page
        return _paginate_items("items", matches, int(maxResults) if token else 0, token, search)

    def _insert_event(self, user, calendar, start, end, **words):
        check_request(calendar in ("primary", user), 404, "notFound")
        check_request(words.keys() <= {"summary", "location", "description"})
        check_request(
            start.keys() == end.keys() and _parse_event_time(start) < _parse_event_time(end),
            400,
            "timeRangeEmpty",
        )
        self.events.setdefault(user, []).append(event := words | {"start": start, "end": end})
        return event | {"id": "e1", "status": "confirmed"}

    def _issue_secret(self, prefix):
        self.issued_secrets.append(secrets.token_hex(16))
        return prefix + self.issued_secrets[-1]


def _paginate_items(key, items, size, token, search):
    """Return one page. A page token is valid only for the search that produced it."""
    search_digest = hashlib.sha256(repr(search).encode()).hexdigest()[:8]
    check_request(not token or token.startswith(search_digest), 400, "invalidArgument")
    start = int(token[8:] or 0)
    more = {"nextPageToken": f"{search_digest}{start + size}"} if start + size < len(items) else {}
    return {key: items[start : start + size]} | more


def _parse_time(text):
    check_request(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)", text))
    return datetime.fromisoformat(text)


def _parse_event_time(edge):
    if "date" in edge:
        return datetime.strptime(edge["date"], "%Y-%m-%d").replace(tzinfo=UTC)
    return _parse_time(edge["dateTime"])


def _parse_form(text):
    lists = parse_qs(text, keep_blank_values=True)
    return {
        name: matches if name == "metadataHeaders" else matches[0]
        for name, matches in lists.items()
    }


class _Handler(LoopbackHandler):
    def do_GET(self):
        google, (path, _, query) = self.owner, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with google.lock:
            google.calls.append(path)
            faults = [waiting for end, waiting in google.faults.items() if path.endswith(end)]
            fault = faults[0].pop(0) if faults and faults[0] else None
            try:
                if isinstance(fault, GoogleHttpError):
                    raise fault
                status, answer = self._route_request(path, _parse_form(query), body)
            except (GoogleHttpError, KeyError, TypeError) as error:
                http_error = (
                    error
                    if isinstance(error, GoogleHttpError)
                    else GoogleHttpError(400, "invalid_request")
                )
                status, answer = http_error.status, {"error": http_error.reason}
                if path.startswith(("/gmail", "/calendar")):
                    details = {
                        "message": http_error.message,
                        "errors": [{"reason": http_error.reason}],
                    }
                    answer = {"error": {"code": status} | details}
        if fault == DROP_RESPONSE:
            self.close_connection = True
            return
        data = json.dumps(answer, indent=2).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        self.send_response_head(status, headers | ({"Location": answer} if status == 302 else {}))
        self.wfile.write(data)

    do_POST = do_GET

    def _route_request(self, path, query, body):
        google, kind = self.owner, self.headers.get_content_type()
        if path == "/o/oauth2/v2/auth":
            return 302, google.handle_authorization(query, json.loads(self.headers["Cookie"]))
        if path in ("/token", "/revoke"):
            check_request(self.command == "POST" and kind == "application/x-www-form-urlencoded")
            return 200, getattr(google, path[1:])(_parse_form(body))
        check_request(self.command == "GET" or kind == "application/json")
        return 200, google.handle_api_request(
            self.command, path, query, body, self.headers["Authorization"] or ""
        )
