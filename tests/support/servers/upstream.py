"""A fake server that receives a node's upstream reports."""

import json

from moteclaw_host.sim.servers import loopback


class FakeUpstreamServer(loopback.LoopbackServer):
    def __init__(self):
        self.posts, self.status = [], 200
        super().__init__(FakeUpstreamHandler, tls=False)

    def get_bodies(self, path):
        return [body for request_path, body in self.posts if request_path == f"/base/fleet/{path}"]


class FakeUpstreamHandler(loopback.LoopbackHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = (self.headers["Authorization"], self.headers["Content-Type"])
        status = self.owner.status if headers == ("Bearer sky-token", "application/json") else 401
        self.owner.posts.append((self.path if status == 200 else "failed", body))
        self.send_response_head(status, {"Content-Length": "0"})
