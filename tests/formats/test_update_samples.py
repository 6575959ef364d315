"""The current firmware reads each recorded version of the update's and the portal's files."""

import pytest

from formats.record_update import record_files
from formats.support import SAMPLES, read_json, read_json_lines
from formats.test_written_keys import collect_key_paths
from moteclaw_host.usb import portal
from support.release_server import ReleaseServer, build_tools, wait_for_outcome

VERSIONS = sorted(SAMPLES.with_name("update_samples").iterdir())


def describe_samples(directory):
    documents = {path.name: read_json(path) for path in directory.glob("*.json")}
    documents["manifest"] = read_json_lines(directory / "release/manifest.jsonl")
    return collect_key_paths(documents)


@pytest.mark.parametrize("directory", VERSIONS, ids=lambda path: path.name)
def test_board_installs_the_sample_release_and_opens_the_sample_portal(make_mote, directory):
    files = {name: (directory / name).read_bytes() for name in ("signing.json", "portal.json")}
    mote = make_mote(files=files | build_tools(1))
    with ReleaseServer() as server:
        mote.attach_server(server)
        server.files = {path.name: path.read_bytes() for path in (directory / "release").iterdir()}
        mote.say(f"/update {server.url}")
    mote.cut_power()
    mote.board.flash.write("moteclaw_staging/plan.json", (directory / "plan.json").read_bytes())
    for name, path in read_json(directory / "plan.json")["moves"]:
        mote.board.flash.write(f"moteclaw_staging/{name}", (files | build_tools(2))[path])
    mote.restore_power()
    wait_for_outcome(mote)
    assert mote.say("/version") == "2"

    mote.drop_wifi()
    mote.advance_until(lambda: mote.board.radio.access_point.is_up)
    assert mote.board.radio.access_point.credentials.password.encode() in files["portal.json"]
    assert portal.build_portal_file(files["portal.json"]) == files["portal.json"]


def test_current_code_writes_the_keys_of_the_latest_samples(tmp_path):
    record_files(tmp_path / "output")
    assert describe_samples(tmp_path / "output") == describe_samples(VERSIONS[-1])
