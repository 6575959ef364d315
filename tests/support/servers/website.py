"""A fake website, which can also act as a proxy."""

from urllib.parse import urlsplit

from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer


class FakeWebsite(LoopbackServer):
    """Serves `pages`, which maps a path to `(status, headers, body)`, and records requests."""

    def __init__(self, tls=False, **pages):
        self.pages, self.requests = pages, []
        super().__init__(_PageHandler, tls)
        self.host = self.origin.partition("//")[2]


class _PageHandler(LoopbackHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.owner.requests.append((self.command, self.path, self.headers, body))
        page = self.owner.pages.get(urlsplit(self.path).path.strip("/"), (404, {}, b"gone"))
        if page is None:
            self.owner.closing.wait()
            return
        self.send_response_head(page[0], page[1] | {"Content-Length": str(len(page[2]))})
        self.wfile.write(page[2])

    do_POST = do_PUT = do_GET

    def do_CONNECT(self):
        """Act as a proxy that forwards nothing, and serves the tunnel itself over TLS."""
        self.owner.requests.append((self.command, self.path, self.headers, b""))
        if not self.owner.far_end:
            self.send_response_head(403, {"Content-Length": "0"})
            return
        self.send_response_head(200, {})
        with self.owner.far_end.wrap_socket(self.request.dup(), server_side=True) as tunnel:
            self.rfile, self.wfile = tunnel.makefile("rb"), tunnel.makefile("wb", 0)
            self.handle_one_request()
        self.close_connection = True
