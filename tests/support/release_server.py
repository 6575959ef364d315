"""A static web server for releases, which can drop connections, and boards that trust it."""

import contextlib
import json

from moteclaw import Fault
from moteclaw_host.bundle import release, release_key
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer

PUMP_PIN = 4
RULES = {
    "devices": [{"name": "pump", "kind": "switch", "pin": PUMP_PIN, "max_on_s": 30}],
    "jobs": [{"name": "tea", "cron": "0 16 * * *", "then": ["notify Tea"]}],
}


class ReleaseServer(LoopbackServer):
    """It ignores Range headers, as `python -m http.server` does."""

    def __init__(self, tls=False, authority=None, address="127.0.0.1"):
        self.files = {}
        self.requested_names = []
        self.sent_byte_count = 0  # of responses, with their heads
        self.drop_offsets = []  # values of `sent_byte_count` at which the connection is closed
        self.stays_down = False  # whether a dropped connection starts an outage
        self.is_down = False
        self.delay_s = 0  # before the second half of each body
        super().__init__(_Handler, tls, address, authority)
        self.url = self.origin + "/shed"

    def publish_release(self, profile, user_files=None):
        """Serve a new release, and return its counter. `user_files` can replace any file."""
        counter, self.files = release.build_release(profile, user_files)
        return counter


class _Handler(LoopbackHandler):
    owner: ReleaseServer

    def do_GET(self):
        server, name = self.owner, self.path.removeprefix("/shed/")
        server.requested_names.append(name)
        body = server.files.get(name, b"")
        status = b"200 OK" if name in server.files else b"404 Not Found"
        response = b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)
        if server.is_down:
            response, self.close_connection = b"", True
        elif server.drop_offsets and server.drop_offsets[0] < server.sent_byte_count + len(
            response
        ):
            response = response[: max(server.drop_offsets.pop(0) - server.sent_byte_count, 0)]
            self.close_connection, server.is_down = True, server.stays_down
        server.sent_byte_count += len(response)
        pause_offset = max(len(response) - len(body) // 2, 0)
        self.wfile.write(response[:pause_offset])
        server.delay_response(server.delay_s)
        self.wfile.write(response[pause_offset:])


def build_tools(version, setup_code="pass"):
    """Return two modules that work only if both have `version`, which /version reports."""
    first = (
        f"""import second
assert second.VERSION == {version}
def setup(board):
    board.dispatcher.commands["version"] = "", lambda text: {version}
    {setup_code}
"""
        + "#" * 600
    )
    return {"user/first.py": first.encode(), "user/second.py": b"VERSION = %d" % version}


def build_trusting_files():
    """Return what a USB deploy of version 1 adds to the firmware."""
    return build_tools(1) | {"signing.json": release_key.build_signing_file()}


def read_counter(board):
    return json.loads(board.flash.read("signing.json"))["counter"]


def wait_for_outcome(mote, within_s=700):
    """Advance until no switch is pending, and return the status."""
    flash = mote.board.flash
    for _ in range(within_s // 2):
        mote.advance(2)
        if flash.read("moteclaw_staging/plan.json") is None:
            with contextlib.suppress(Fault):  # it is restarting
                return mote.request("status")
    raise TimeoutError(f"The switch has not ended: {mote.output[-10:]}")
