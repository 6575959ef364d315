"""`moteclaw release`, the release key, and updates through a real Mosquitto."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from moteclaw import Fault
from moteclaw_host.bundle import builder, release_key
from moteclaw_host.common import boards
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.usb import portal
from support.mqtt_probe import MqttProbe
from support.release_server import build_trusting_files


def write_tools(directory, version):
    """Write a module that fails only on the board named barn, if `version` is 3."""
    directory.mkdir(exist_ok=True)
    (directory / "first.py").write_text(f"""
def setup(board):
    assert ({version}, board.agent.settings["mqtt.name"]) != (3, "barn"), "Not in the barn"
    board.dispatcher.commands["version"] = "", lambda text: {version}
""")
    return directory


def test_release_is_static_files_that_the_deployed_key_verifies(run_cli, tmp_path, home_directory):
    with VirtualBoard("esp32", build_isolated_settings({})) as board:
        board.radio.loopback_only = True
        board.start()
        assert "Back that file up" in run_cli("deploy", "--port", board.port).stderr
        signing = json.loads(board.flash.read("signing.json"))
    assert (home_directory / "release_key.pem").stat().st_mode & 0o777 == 0o600
    public_key = rsa.RSAPublicNumbers(
        65537, int.from_bytes(base64.b64decode(signing["modulus"]))
    ).public_key()
    directory, counters = tmp_path / "site", [signing["counter"]]
    for flags in (["--tools", write_tools(tmp_path / "tools", 2)], []):
        result = run_cli("release", directory, "--board", "esp32", *flags)
        assert result.returncode == 0, result.stderr
        manifest = (directory / "manifest.jsonl").read_bytes()
        signature = (directory / "manifest.sig").read_bytes()
        public_key.verify(signature, manifest, padding.PKCS1v15(), hashes.SHA256())
        header, *records, _ = map(json.loads, manifest.splitlines())
        assert (header["board"], header["counter"] > counters[-1]) == ("esp32", True)
        counters.append(header["counter"])
        assert ("user/first.mpy" in [record["name"] for record in records]) == bool(flags)
    files = {}
    for record in records:
        paths = sorted(
            directory.glob(record["sha256"][:16] + ".*"), key=lambda it: int(it.suffix[1:])
        )
        files[record["name"]] = b"".join(path.read_bytes() for path in paths)
        assert hashlib.sha256(files[record["name"]]).hexdigest() == record["sha256"]
    assert files == builder.build_firmware(boards.load_profile("esp32"))
    digests = {record["sha256"][:16] for record in records}
    assert {path.stem for path in directory.iterdir()} == {"manifest", *digests}
    assert "neither empty" in run_cli("release", tmp_path, "--board", "esp32").stderr
    assert "no WiFi" in run_cli("release", directory, "--board", "pico").stderr


def test_key_can_be_restored_and_replaced():
    signing_file = release_key.build_signing_file()
    backup = (path := release_key.get_key_path()).read_bytes()
    path.unlink()
    assert not release_key.has_same_key(signing_file, release_key.build_signing_file(signing_file))
    path.write_bytes(backup)
    path.chmod(0o644)
    assert release_key.build_signing_file(signing_file) == signing_file
    assert path.stat().st_mode & 0o777 == 0o600
    weak_key = rsa.generate_private_key(3, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for data in (b"", backup[:-200], weak_key):
        path.write_bytes(data)
        with pytest.raises(Fault, match="Restore its backup"):
            release_key.load_or_create_key()


def test_usb_deploy_keeps_the_counter_unless_it_is_in_the_future():
    document, now = json.loads(release_key.build_signing_file()), release_key.create_counter()
    for stored_counter in (now, now * 2):
        stored = json.dumps(document | {"counter": stored_counter}).encode()
        counter = json.loads(release_key.build_signing_file(stored))["counter"]
        assert now <= counter <= release_key.create_counter()


def test_portal_credentials_are_random_kept_and_shown_with_a_qr_code():
    first, second = portal.build_portal_file(), portal.build_portal_file(b"damaged")
    assert json.loads(first)["password"] != json.loads(second)["password"]
    assert portal.build_portal_file(first) == first
    for encoding, has_qr_code in (("utf-8", True), ("cp1252", False)):
        text = portal.format_credentials(first, encoding)
        assert (json.loads(first)["password"] in text, "█" in text) == (True, has_qr_code)


@pytest.mark.slow(50)
@pytest.mark.exhaustive
def test_fleet_update_stops_at_the_first_failure_and_deploy_updates_one_board(
    broker, boot_board, run_cli, tmp_path
):
    files, links = build_trusting_files(), {}
    with MqttProbe(broker) as probe:
        for name in ("barn", "shed"):
            settings = broker.get_settings(name) | {"mqtt.role": "owner"}
            _, links[name] = boot_board("esp32", settings, files=files)
            probe.wait_for_payload(f"{name}/status", lambda status: status["online"])

        result = run_cli("fleet", "update", "--tools", write_tools(tmp_path / "tools", 3))
        assert result.returncode == 1
        assert "rolled back" in result.stderr and "Not in the barn" in result.stderr
        assert "Not updated: shed." in result.stderr
        assert [link.say("/version") for link in links.values()] == ["1", "1"]

        result = run_cli("deploy", "--port", "mqtt:shed", "--tools", tmp_path / "tools")
        assert result.returncode == 0, result.stderr
        assert "shed: It runs release" in result.stdout
        assert [link.say("/version") for link in links.values()] == ["1", "3"]

        reply = probe.run_command("shed", op="say", text="/settings wifi.pasword hunter22")
        assert reply == "Refused: That names no setting. Did you mean wifi.password?"
        assert probe.run_command("shed", op="say", text="/settings api_key hunter22")
        probe.wait_for_payload("shed/events", lambda event: "api_key has passed" in str(event))
        assert "hunter22" not in str(probe.messages)


def test_operator_can_neither_update_nor_change_settings(broker, boot_board, run_cli):
    with MqttProbe(broker) as probe:
        boot_board("esp32", broker.get_settings("shed"), files=build_trusting_files())
        probe.wait_for_payload("shed/status", lambda status: status["online"])
        assert "set mqtt.role to owner" in run_cli("deploy", "--port", "mqtt:shed").stderr
        assert "needs an owner" in probe.run_command("shed", op="say", text="/settings model x")
