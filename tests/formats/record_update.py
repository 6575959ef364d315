"""`python -m formats.record_update DIRECTORY` records the files of an update and of the portal.

One version writes these for another to read: the host for a board, or a board for its successor.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from formats.support import write_file
from moteclaw_host.bundle import builder
from moteclaw_host.sim.mote import Mote
from moteclaw_host.usb import portal
from support.release_server import ReleaseServer, build_tools, build_trusting_files


def record_files(output_directory):
    files = build_trusting_files() | {portal.PORTAL_FILE: portal.build_portal_file()}
    with Mote("esp32", files=files) as mote, ReleaseServer() as server:
        mote.board.radio.loopback_only = True
        mote.attach_server(server)
        # Without the firmware, the release is small and suits every later build.
        with mock.patch.multiple(builder, build_firmware=lambda profile: {}, CORE_PREFIX="none/"):
            server.publish_release(mote.board.profile, build_tools(2))
        mote.advance(1)
        mote.say(f"/update {server.url}")
        for name in ("signing.json", "portal.json", "moteclaw_staging/plan.json"):
            write_file(output_directory / Path(name).name, mote.board.flash.read(name))
        for name, data in server.files.items():
            write_file(output_directory / "release" / name, data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["MOTECLAW_HOME"]:  # for a throwaway key
        record_files(Path(sys.argv[1]))
