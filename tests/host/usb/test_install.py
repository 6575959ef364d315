"""Flashing MicroPython: the real esptool against a fake bootloader, and UF2 to a directory."""

import contextlib
import functools
import http.server
import operator
import random
import struct
import threading
import zipfile
from types import SimpleNamespace

import pytest

from moteclaw import Fault
from moteclaw_host.common import boards
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.usb import esp, file_migration, images, ports, repl, uf2
from moteclaw_host.usb.install import ensure_micropython
from moteclaw_host.usb.link import Link
from moteclaw_host.usb.repl import identify_board
from support.esp_bootloader import CHIPS, PSRAM_EFUSES, FakeEspBootloader, build_littlefs_image

RP2040, RP2350, ABSOLUTE = 0xE48BFF56, 0xE48BFF59, 0xE48BFF57
FILESYSTEM_OFFSET = 0x200000


def build_esp_app(chip, size):
    data = random.Random(size).randbytes(size)
    header = struct.pack("<BBBBIB3xHBHH5x", 0xE9, 1, 2, 0x20, 0, 0xEE, CHIPS[chip][0], 0, 0, 9999)
    body = header + struct.pack("<II", 0x3FFB0000, size) + data
    return body + bytes(15 - len(body) % 16) + bytes([functools.reduce(operator.xor, data, 0xEF)])


def build_esp_image(chip, filesystem_offset=FILESYSTEM_OFFSET, size=40000):
    offset = CHIPS[chip][4]
    table = struct.pack(
        "<2sBBII16s4x", b"\xaa\x50", 0, 0, 0x10000, filesystem_offset - 0x10000, b"factory"
    )
    loader = build_esp_app(chip, 400).ljust(0x8000 - offset, b"\xff")
    return loader + table.ljust(0x8000, b"\xff") + build_esp_app(chip, size)


def build_uf2_block(family, number=0, total=1, address=0x10000000):
    fields = (0x0A324655, 0x9E5D5157, 0x2000, address + 256 * number, 256, number, total, family)
    return struct.pack("<8I476xI", *fields, 0x0AB16F30)


def build_uf2_image(family):
    first = build_uf2_block(ABSOLUTE, 0, 2, 0x10FFFF00) if family == RP2350 else b""
    return first + b"".join(build_uf2_block(family, number, 4) for number in range(4))


def build_runtime_identity(name, version=(1, 29, 0)):
    profile = boards.load_profile(name)
    build = profile["image"].partition("-20")[0]
    psram_bytes = 2 << 20 if "psram" in profile else 0
    return "micropython", version, profile["port"], build, "", "", psram_bytes


def install_old_firmware(bootloader, filesystem, has_file_partition=True):
    """Write an ESP32 image and `filesystem`. Until 1.25, the table fixed the file system's size."""
    image = build_esp_image("ESP32", size=800)
    bootloader.flash[0x1000 : 0x1000 + len(image)] = image
    if has_file_partition:
        bootloader.flash[0x8020:0x8040] = struct.pack(
            "<2sBBII16s4x", b"\xaa\x50", 1, 0x81, FILESYSTEM_OFFSET, len(filesystem), b"vfs"
        )
    bootloader.flash[FILESYSTEM_OFFSET : FILESYSTEM_OFFSET + len(filesystem)] = filesystem


class FakeConfirmation:
    def __init__(self, answer):
        self.answer, self.questions = answer, []

    def __call__(self, question):
        self.questions.append(question)
        return self.answer


@pytest.fixture(autouse=True)
def download_site(tmp_path, monkeypatch):
    """A local micropython.org, with real ports, drives and cached images hidden."""
    site = SimpleNamespace(
        files={}, requests=[], missing_bytes=0, ports=[], cache=tmp_path / "images"
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            if (data := site.files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(data) + site.missing_bytes))
            self.end_headers()
            self.wfile.write(data)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(images, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(images, "paths", SimpleNamespace(get_cache_directory=lambda: tmp_path))
        monkeypatch.setattr(file_migration, "paths", images.paths)
        monkeypatch.setattr(uf2, "MOUNT_PATTERNS", [str(tmp_path / "drive*")])
        monkeypatch.setattr(ports, "find_ports", lambda: list(site.ports))
        yield site
        server.shutdown()


@pytest.fixture
def start_bootloader(monkeypatch):
    with contextlib.ExitStack() as stack:

        def start_fake_bootloader(*arguments, **options):
            bootloader = stack.enter_context(FakeEspBootloader(*arguments, **options))
            stack.callback(
                lambda: bootloader.violations and pytest.fail(str(bootloader.violations))
            )
            if not bootloader.running:
                monkeypatch.setattr(repl, "RESPONSE_TIMEOUT_S", 0.2)
            return bootloader

        yield start_fake_bootloader


@pytest.fixture
def start_blank_board():
    """Start a virtual board without firmware, which stands in for a newly flashed MicroPython."""
    with contextlib.ExitStack() as stack:

        def start_virtual_board(name, files):
            board = stack.enter_context(VirtualBoard(name))
            board.flash.install_files(files)
            board.start()
            return board

        yield start_virtual_board


def create_drive(directory, board_id):
    directory.mkdir()
    (directory / "INFO_UF2.TXT").write_text(f"UF2 Bootloader v3.0\nBoard-ID: {board_id}\n")
    return directory


@pytest.mark.parametrize(
    ("name", "offset"), [("esp32", 0x1000), ("esp32-s3", 0), ("esp32-c3", 0), ("esp32-c6", 0)]
)
def test_other_firmware_is_erased_and_image_is_written(
    name, offset, start_bootloader, download_site
):
    profile, confirm = boards.load_profile(name), FakeConfirmation(True)
    image = download_site.files[profile["image"]] = build_esp_image(profile["chip"])
    bootloader = start_bootloader(profile["chip"], flashed=build_runtime_identity(name))
    bootloader.flash[:] = b"old!" * (1 << 20)
    assert ensure_micropython(bootloader.port, None, None, confirm) == (bootloader.port, profile)
    assert bootloader.writes == [(offset, len(image))]
    assert bootloader.flash == (b"\xff" * offset + image).ljust(4 << 20, b"\xff")
    assert len(confirm.questions) == 1 and "all its files" in confirm.questions[0]


def test_upgrade_keeps_files(start_bootloader, download_site):
    image = download_site.files[boards.load_profile("esp32")["image"]] = build_esp_image("ESP32")
    bootloader = start_bootloader(
        running=build_runtime_identity("esp32", (1, 22, 0)), flashed=build_runtime_identity("esp32")
    )
    old, confirm = build_esp_image("ESP32", size=800), FakeConfirmation(True)
    vfs = struct.pack(
        "<2sBBII16s4x", b"\xaa\x50", 1, 0x81, FILESYSTEM_OFFSET, FILESYSTEM_OFFSET, b"vfs"
    )
    bootloader.flash[0x1000 : 0x1000 + len(old)] = old
    bootloader.flash[0x8020:0x8040] = vfs
    bootloader.flash[FILESYSTEM_OFFSET : FILESYSTEM_OFFSET + 8] = b"littlefs"
    ensure_micropython(bootloader.port, "esp32", None, confirm)
    assert bootloader.flash[0x1000:].startswith(image) and bootloader.flash[
        FILESYSTEM_OFFSET:
    ].startswith(b"littlefs")
    assert "files are kept" in confirm.questions[0]


def test_upgrade_that_erases_files_requires_confirmation(start_bootloader, download_site):
    download_site.files[boards.load_profile("esp32-c3")["image"]] = build_esp_image(
        "ESP32-C3", filesystem_offset=0x220000
    )
    bootloader = start_bootloader(
        "ESP32-C3", running=build_runtime_identity("esp32-c3", (1, 22, 0))
    )
    bootloader.flash[: len(old)] = (old := build_esp_image("ESP32-C3"))
    before = bytes(bootloader.flash)
    with pytest.raises(Fault, match=r"Nothing was written.*Erase the ESP32-C3"):
        ensure_micropython(bootloader.port, None, None, FakeConfirmation(False))
    assert bootloader.flash == before


@pytest.mark.parametrize("has_file_partition", [True, False], ids=["1.25", "unmountable"])
def test_files_are_restored_when_the_file_system_grows(
    has_file_partition, start_bootloader, start_blank_board, download_site, tmp_path
):
    files = {"config.json": b"{}", "main.py": b"pass", "user/a/b.py": random.randbytes(5000)}
    image = download_site.files[boards.load_profile("esp32")["image"]] = build_esp_image("ESP32")
    version = (1, 25, 0) if has_file_partition else (1, 29, 0)
    bootloader = start_bootloader(running=build_runtime_identity("esp32", version))
    install_old_firmware(bootloader, build_littlefs_image(files, 0x10000), has_file_partition)
    board, confirm, archived_names = start_blank_board("esp32", {}), FakeConfirmation(True), []

    def start_new_firmware():
        (archive_path,) = tmp_path.glob("backups/*.zip")
        with zipfile.ZipFile(archive_path) as archive:
            archived_names.extend(archive.namelist())
        download_site.ports.append(ports.PortInfo(board.port, ""))

    bootloader.on_write = start_new_firmware
    assert ensure_micropython(bootloader.port, None, None, confirm, force=True)[0] == board.port
    assert "backed up" in confirm.questions[0] and sorted(archived_names) == sorted(files)
    assert bootloader.flash == (b"\xff" * 0x1000 + image).ljust(4 << 20, b"\xff")
    assert {path: board.flash.read(path) for path in files} == files
    assert not any(tmp_path.glob("backups/*"))


def test_damaged_file_system_is_erased_only_on_request(start_bootloader, download_site):
    download_site.files[boards.load_profile("esp32")["image"]] = build_esp_image("ESP32")
    identity, confirm = build_runtime_identity("esp32"), FakeConfirmation(True)
    bootloader = start_bootloader(running=identity, flashed=identity)
    install_old_firmware(bootloader, build_littlefs_image({}, 0x10000)[:32].ljust(0x10000, b"\0"))
    with pytest.raises(Fault, match=r"damaged.*Nothing was written.*--erase"):
        ensure_micropython(bootloader.port, None, None, confirm, force=True)
    assert bootloader.writes == []
    ensure_micropython(bootloader.port, None, None, confirm, erase=True)
    assert "all its files" in confirm.questions[1]
    assert set(bootloader.flash[FILESYSTEM_OFFSET:]) == {0xFF}


@pytest.mark.parametrize(
    ("flash_mb", "partition_mb", "littlefs_mb", "expected"),
    [(4, 2, 2, True), (8, 2, 2, False), (8, 2, 0, False), (8, 0, 6, True), (8, 0, 2, False)],
)
def test_file_system_is_compatible_only_at_the_same_size(
    flash_mb, partition_mb, littlefs_mb, expected
):
    table = [esp.Partition(True, 0x10000, FILESYSTEM_OFFSET, b"factory")]
    partition = esp.Partition(False, FILESYSTEM_OFFSET, (2 + partition_mb) << 20, b"vfs")
    old_table = table + [partition] * bool(partition_mb)
    chip = esp.ChipInfo("ESP32", flash_mb << 20, old_table, None, littlefs_mb << 20)
    assert esp.is_filesystem_compatible(chip, table) == expected


def test_erase_deletes_the_files_of_a_pico(start_blank_board, download_site, tmp_path, monkeypatch):
    board = start_blank_board("pico-w", {"config.json": b"{}", "user/a/b.py": b""})
    drive, confirm = create_drive(tmp_path / "drive", "RPI-RP2"), FakeConfirmation(True)
    download_site.files[board.profile["image"]] = build_uf2_image(RP2040)
    new_ports = [ports.PortInfo(board.port, "")]
    monkeypatch.setattr(ports, "find_ports", lambda: new_ports * any(drive.glob("*.uf2")))
    ensure_micropython(None, "pico-w", None, confirm, erase=True)
    assert "all its files" in confirm.questions[0]
    assert board.flash.read("config.json") is board.flash.read("user/a/b.py") is None


@pytest.mark.parametrize(
    ("part_number", "requested_name", "expected_name"),
    [
        ("ESP32-D0WDR2-V3", None, "esp32-psram"),
        ("ESP32-PICO-V3-02", None, "esp32-psram"),
        ("ESP32-S3R2", None, "esp32-s3-psram"),
        ("ESP32-S3R8", "esp32-s3", "esp32-s3-octal-psram"),
    ],
)
def test_psram_in_the_package_selects_the_image(
    part_number, requested_name, expected_name, start_bootloader, download_site
):
    (chip, efuses), profile = PSRAM_EFUSES[part_number], boards.load_profile(expected_name)
    download_site.files[profile["image"]] = build_esp_image(chip)
    bootloader = start_bootloader(
        chip, flashed=build_runtime_identity(expected_name), efuses=efuses
    )
    for confirm in (FakeConfirmation(True), FakeConfirmation(False)):  # the second run asks nothing
        assert ensure_micropython(bootloader.port, requested_name, None, confirm)[1] == profile
    assert len(bootloader.writes) == 1


def test_force_keeps_the_psram_build_of_a_wrover(start_bootloader, download_site):
    profile, identity = boards.load_profile("esp32-psram"), build_runtime_identity("esp32-psram")
    download_site.files[profile["image"]] = build_esp_image("ESP32")
    bootloader = start_bootloader(running=identity, flashed=identity)
    assert (
        ensure_micropython(bootloader.port, None, None, FakeConfirmation(True), True)[1] == profile
    )


def test_requested_psram_that_is_absent_gives_the_small_profile(
    start_bootloader, download_site, capsys
):
    download_site.files[boards.load_profile("esp32-psram")["image"]] = build_esp_image("ESP32")
    bootloader = start_bootloader(flashed=(*build_runtime_identity("esp32-psram")[:-1], 0))
    _, profile = ensure_micropython(bootloader.port, "esp32-psram", None, FakeConfirmation(True))
    assert profile["name"] == "esp32" and "found no quad PSRAM" in capsys.readouterr().err


def test_s3_is_followed_to_the_port_of_its_bootloader(start_bootloader, download_site):
    download_site.files[boards.load_profile("esp32-s3")["image"]] = build_esp_image("ESP32-S3")
    application = start_bootloader(
        "ESP32-S3", running=build_runtime_identity("esp32-s3", (1, 25, 0))
    )
    other = start_bootloader("ESP32-S3")
    bootloader = start_bootloader("ESP32-S3", flashed=build_runtime_identity("esp32-s3"))

    def list_ports(*devices):
        download_site.ports = [ports.PortInfo(it.port, "ESP32 on its own USB") for it in devices]

    list_ports(other, application)
    application.on_reenumeration = lambda: list_ports(other, bootloader)
    port, _ = ensure_micropython(application.port, None, None, FakeConfirmation(True))
    assert (port, len(bootloader.writes), other.writes) == (bootloader.port, 1, [])


def test_failed_write_verification_raises_fault(start_bootloader, tmp_path):
    bootloader = start_bootloader()
    bootloader._read = lambda offset, size: bytes(size)
    (tmp_path / "image.bin").write_bytes(build_esp_image("ESP32"))
    with pytest.raises(Fault, match=r"esptool failed.*MD5"):
        esp.write_image(bootloader.port, tmp_path / "image.bin", 0x1000, erase=False)
    assert len(bootloader.writes) == 2  # retried at the lower baud rate


@pytest.mark.parametrize(
    ("sequence", "checksum", "violation"),
    [(1, 0xEF, "block out of sequence"), (0, 0, "wrong checksum")],
)
def test_fake_bootloader_rejects_invalid_blocks(sequence, checksum, violation):
    def build_frame(op, body, checksum=0):
        return b"\xc0" + struct.pack("<BBHI", 0, op, len(body), checksum) + body + b"\xc0"

    with FakeEspBootloader() as bootloader, ports.open_port(bootloader.port) as port:
        port.write(build_frame(0x08, b"\x07\x07\x12\x20" + b"\x55" * 32))
        port.write(build_frame(0x02, struct.pack("<4I", 4, 1, 4, 0)))
        port.write(build_frame(0x03, struct.pack("<II12x", 4, sequence), checksum))
        port.read_until(b"\x01\x05\x00\x00\xc0")
    assert (bootloader.violations, bootloader.writes) == ([violation], [])


def test_image_for_other_chip_is_rejected_before_confirmation(start_bootloader, tmp_path):
    bootloader, confirm = start_bootloader("ESP32-C3"), FakeConfirmation(True)
    (tmp_path / "s3.bin").write_bytes(build_esp_image("ESP32-S3"))
    with pytest.raises(Fault, match="is for ESP32-S3, but this chip is ESP32-C3"):
        ensure_micropython(bootloader.port, None, tmp_path / "s3.bin", confirm)
    assert bootloader.writes == confirm.questions == []


@pytest.mark.parametrize(
    ("image", "flash_mb", "reason"),
    [
        (b"", 4, "not an ESP32 image"),
        (build_uf2_image(RP2040), 4, "not an ESP32 image"),
        (build_esp_app("ESP32", 80000), 4, "not a full image"),
        (build_esp_image("ESP32")[:-5000], 4, "cut short"),
        (build_esp_image("ESP32")[:0x9000], 4, "cut short"),
        (build_esp_image("ESP32"), 2, "2048 KB of flash"),
    ],
    ids=range(6),
)
def test_invalid_esp_image_is_rejected(image, flash_mb, reason):
    assert reason in esp.get_image_error(image, esp.ChipInfo("ESP32", flash_mb << 20, []), 0x1000)


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (build_esp_image("ESP32"), "not a UF2"),
        (build_uf2_image(RP2350), "is for RP2350"),
        (build_uf2_image(RP2040) + build_uf2_block(RP2350), "is for RP2350"),
        (build_uf2_image(RP2040) + bytes(512), "damaged"),
        (build_uf2_image(RP2040)[:-512], "cut short"),
        (build_uf2_image(RP2040)[:-1], "cut short"),
        (build_uf2_block(RP2040, address=0x10200000), "does not fit"),
    ],
    ids=range(7),
)
def test_invalid_uf2_image_is_rejected(image, reason):
    assert reason in uf2.get_image_error(image, "RP2040")


@pytest.mark.parametrize(
    ("board_id", "family", "board", "name"),
    [
        ("RPI-RP2", RP2040, None, "pico-w"),
        ("RPI-RP2", RP2040, "pico", "pico"),
        ("RP2350", RP2350, None, "pico2-w"),
    ],
)
def test_pico_in_bootloader_is_flashed_after_confirmation(
    board_id, family, board, name, start_bootloader, download_site, tmp_path, monkeypatch, capsys
):
    profile, drive = boards.load_profile(name), create_drive(tmp_path / "drive", board_id)
    image = download_site.files[profile["image"]] = build_uf2_image(family)
    bootloader = start_bootloader(running=build_runtime_identity(name))
    other = ports.PortInfo(str(tmp_path / "another-board"), "")
    after = [other, ports.PortInfo(bootloader.port, "")]
    monkeypatch.setattr(ports, "find_ports", lambda: after if any(drive.glob("*.uf2")) else [other])
    with pytest.raises(Fault, match="Nothing was written"):
        ensure_micropython(None, board, None, FakeConfirmation(False))
    assert not any(drive.glob("*.uf2"))
    assert ensure_micropython(None, board, None, FakeConfirmation(True)) == (
        bootloader.port,
        profile,
    )
    assert (drive / "firmware.uf2").read_bytes() == image
    assert ("cannot tell" in capsys.readouterr().err) == (board is None)
    assert len(download_site.requests) == 1


def test_outdated_pico_is_rebooted_to_bootloader_and_flashed(
    start_bootloader, download_site, tmp_path
):
    image = download_site.files[boards.load_profile("pico")["image"]] = build_uf2_image(RP2040)
    bootloader = start_bootloader(
        running=("micropython", (1, 20, 0), "rp2", "", "Raspberry Pi Pico with RP2040", "")
    )
    other_drive, confirm = create_drive(tmp_path / "drive1", "RPI-RP2"), FakeConfirmation(True)

    def enter_bootloader():
        create_drive(tmp_path / "new", "RPI-RP2").rename(tmp_path / "drive2")
        bootloader.running = build_runtime_identity("pico")

    bootloader.on_bootloader = enter_bootloader
    assert ensure_micropython(bootloader.port, None, None, confirm)[1]["name"] == "pico"
    assert (tmp_path / "drive2/firmware.uf2").read_bytes() == image
    assert not any(other_drive.glob("*.uf2")) and "files are kept" in confirm.questions[0]


def test_ambiguous_pico_target_raises_fault(start_bootloader, tmp_path):
    with pytest.raises(Fault, match="BOOTSEL"):
        ensure_micropython(start_bootloader().port, "pico-w", None, FakeConfirmation(True))
    create_drive(tmp_path / "drive1", "RP2350")
    with pytest.raises(Fault, match="This chip is RP2350"):
        ensure_micropython(None, "pico-w", None, FakeConfirmation(True))
    create_drive(tmp_path / "drive2", "RPI-RP2")
    with pytest.raises(Fault, match="Choose one with --port"):
        ensure_micropython(None, None, None, FakeConfirmation(True))
    (tmp_path / "mine.uf2").write_bytes(build_uf2_image(RP2040))
    with pytest.raises(Fault, match=r"Write mine\.uf2 to .*drive2"):
        ensure_micropython(
            str(tmp_path / "drive2"), None, tmp_path / "mine.uf2", FakeConfirmation(False)
        )


def test_only_complete_valid_download_is_cached(download_site, tmp_path):
    profile = boards.load_profile("pico-w")

    def get_image(image_path=None):
        return images.get_image(
            profile, image_path, lambda data: uf2.get_image_error(data, "RP2040")
        )

    with pytest.raises(Fault, match=r"Not Found.*--image"):
        get_image()
    download_site.files[profile["image"]] = b"<html>Log in to use this network</html>"
    with pytest.raises(Fault, match="not a UF2"):
        get_image()
    download_site.files[profile["image"]], download_site.missing_bytes = (
        build_uf2_image(RP2040),
        512,
    )
    with pytest.raises(Fault, match="cut short"):
        get_image()
    with pytest.raises(Fault, match="Could not use"):
        get_image(tmp_path / "absent.uf2")
    assert not download_site.cache.exists()
    download_site.missing_bytes, download_site.requests = 0, []
    assert [get_image()] == [get_image()] == list(download_site.cache.iterdir())
    assert get_image().read_bytes() == build_uf2_image(RP2040) and len(download_site.requests) == 1


@pytest.mark.parametrize(
    ("runtime_fields", "name"),
    [
        (((1, 28, 0), "esp32", "ESP32_GENERIC_S3-SPIRAM_OCT", ""), "esp32-s3"),
        (((1, 29, 0), "esp32", "LOLIN_C3_MINI", "LOLIN_C3_MINI with ESP32C3"), "esp32-c3"),
        (((1, 29, 0), "esp32", "ESP32_GENERIC_S2", "Generic module with ESP32S2"), None),
        (((1, 29, 0), "rp2", "RPI_PICO_W", ""), "pico-w"),
        (((1, 29, 0), "rp2", "RPI_PICO2", "Raspberry Pi Pico2 with RP2350"), None),
        (((1, 27, 0), "rp2", "RPI_PICO_W", ""), None),
        (((1, 29, 0), "darwin", "standard", ""), "esp32"),
    ],
)
def test_runtime_identity_selects_profile(runtime_fields, name):
    transport = SimpleNamespace(
        exec=lambda code: b"%r\r\n" % (("micropython", *runtime_fields, ""),)
    )
    assert identify_board(transport) == (name and boards.load_profile(name))


@pytest.mark.parametrize(
    ("build", "machine", "name"),
    [
        ("ESP32_GENERIC-SPIRAM", "", "esp32-psram"),
        ("ESP32_GENERIC_S3", "", "esp32-s3-psram"),
        ("ESP32_GENERIC_S3-SPIRAM_OCT", "", "esp32-s3-octal-psram"),
        ("", "Generic ESP32S3 module with Octal-SPIRAM with ESP32S3", "esp32-s3-octal-psram"),
        ("UM_TINYPICO", "TinyPICO with ESP32", "esp32-psram"),
    ],
)
def test_detected_psram_selects_profile(build, machine, name):
    runtime_info = repl.RuntimeInfo((1, 29, 0), "esp32", build, machine, "", 2 << 20)
    assert runtime_info.find_profile() == boards.load_profile(name)


def test_probe_retries_while_board_boots(start_bootloader, download_site):
    bootloader = start_bootloader(running=build_runtime_identity("esp32"))
    bootloader.ignored_repl_requests = 2
    download_site.ports.append(ports.PortInfo(bootloader.port, ""))
    assert ensure_micropython(None, None, None, FakeConfirmation(False)) == (
        bootloader.port,
        boards.load_profile("esp32"),
    )


def test_virtual_board_is_not_flashed_and_keeps_running(download_site):
    confirm = FakeConfirmation(True)
    with VirtualBoard("pico-w") as board:
        board.radio.loopback_only = True
        with Link(board.port) as link:
            board.start()
            link.request("status")
        assert ensure_micropython(board.port, None, None, confirm) == (board.port, board.profile)
        with Link(board.port) as link:
            assert link.say("/pin 4 high") == "Pin 4 is 1."
        with pytest.raises(Fault, match="virtual board cannot be flashed"):
            ensure_micropython(board.port, None, None, confirm, force=True)
    assert confirm.questions == download_site.requests == []
