"""Pulling, pushing and checking a rules file with `moteclaw rules`."""

import json

from moteclaw_host.usb import rules
from support.device_records import build_device
from support.irrigation import DRY, PUMP, SOIL, WATER

DOCUMENT = {"version": 1, "devices": [SOIL, PUMP | {"rest_s": 60}], "rules": [WATER], "jobs": []}


def test_rule_with_recipient_passes_offline_check(run_cli, tmp_path):
    file = tmp_path / "rules.json"
    file.write_text(json.dumps(DOCUMENT | {"rules": [WATER | {"to": "telegram:12"}]}))
    assert "is fine" in run_cli("rules", "check", file).stdout


def test_rules_file_names_are_normalized_before_comparison():
    assert rules.get_record_keys({"devices": [{"name": "Grow-Lamp "}, {"name": "?"}]}) == {
        "device grow_lamp"
    }


def test_rules_pull_push_and_check_round_trip(boot_board, run_cli, tmp_path):
    board, link = boot_board()
    board.gpio.set_input(34, DRY)
    link.__exit__()
    file, port = tmp_path / "rules.json", ("--port", board.port)
    file.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(DOCUMENT, indent=1).replace("\n", "\r\n").encode()
    )
    assert "2 devices, 1 rule, 0 jobs" in run_cli("rules", "check", file).stdout
    assert "pin 34" in run_cli("rules", "check", "--board", "pico-w", file).stderr.lower()
    assert run_cli("rules", "push", *port, file).returncode == 0
    assert json.loads(run_cli("rules", "pull", *port).stdout) == DOCUMENT
    assert "Add --yes" in run_cli("rules", "pull", *port, file).stderr
    for document, expected_text in (
        (DOCUMENT | {"rules": []}, "rule water, which"),
        (
            DOCUMENT | {"rules": [WATER | {"untill": "soil > 9"}]},
            "rule water: There is no parameter untill",
        ),
        (DOCUMENT | {"rules": [WATER, WATER]}, "two of that name"),
    ):
        file.write_text(json.dumps(document))
        assert expected_text in run_cli("rules", "push", *port, file).stderr
    assert run_cli("rules", "pull", *port, "--yes", file).returncode == 0
    assert json.loads(file.read_text()) == DOCUMENT


def test_backup_with_pins_unsafe_on_target_chip_is_rejected(boot_board, run_cli, tmp_path):
    pico, link = boot_board("pico-w")
    rules.push_rules(link, {"devices": [build_device("lamp", "switch", 6)]})
    link.__exit__()
    assert run_cli("backup", "--port", pico.port, tmp_path / "pico.zip").returncode == 0
    esp32, link = boot_board()
    link.__exit__()
    result = run_cli("restore", "--yes", "--port", esp32.port, tmp_path / "pico.zip")
    assert "pin 6, which esp32 must not" in result.stderr
