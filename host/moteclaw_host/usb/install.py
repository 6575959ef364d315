"""Installs or upgrades MicroPython on a board that lacks a supported version."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.common import boards
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.common.callbacks import ConfirmCallback
from moteclaw_host.common.timing import iterate_attempts
from moteclaw_host.usb import esp, file_migration, images, maintenance, ports, progress, repl, uf2
from moteclaw_host.usb.file_migration import SavedFiles
from moteclaw_host.usb.repl import RuntimeInfo

RESTART_TIMEOUT_S = 30.0  # the first boot formats the file system
REENUMERATION_TIMEOUT_S = 10.0
_DEFAULT_BOARD_BY_CHIP = {"RP2040": "pico-w", "RP2350": "pico2-w"}


class _FlashOptions(NamedTuple):
    requested_profile: BoardProfile | None
    image: Path | None
    confirm: ConfirmCallback
    erase: bool


def ensure_micropython(
    port: str | None,
    board: str | None,
    image: Path | None,
    confirm: ConfirmCallback,
    force: bool = False,
    erase: bool = False,
) -> tuple[str, BoardProfile]:
    """Flash the board if necessary, and return its port, which may change, and its profile.

    Nothing is written unless `confirm` returns True for a question that states what is erased.
    `erase` implies `force`, and deletes the board's files.
    """
    requested_profile = boards.load_profile(board) if board else None
    options, saved_files = _FlashOptions(requested_profile, image, confirm, erase), None
    other_ports = {port_info.device: port_info.description for port_info in ports.find_ports()}
    micropython_port = requested_profile["port"] if requested_profile else None
    drives = [drive for drive in uf2.find_drives() if not port or Path(port) == drive.path]
    if drives and (port or micropython_port != "esp32"):
        port, profile = None, _flash_drive(drives, options)
    else:
        port = ports.select_port(port)
        description = other_ports.pop(port, "") or other_ports.pop(os.path.realpath(port), "")
        is_pico = "Pico" in description or micropython_port == "rp2"
        runtime_info = repl.probe_runtime(port)
        if runtime_info and (detected_profile := runtime_info.find_profile(board)):
            _check_chip(requested_profile, detected_profile["chip"])
            # The name of a profile without PSRAM stands for each of its variants.
            base_profile = boards.find_variant(detected_profile, None)
            is_requested = requested_profile in (None, detected_profile, base_profile)
            if runtime_info.is_supported and is_requested and not (force or erase or image):
                return port, detected_profile
        if runtime_info and runtime_info.is_virtual:
            raise Fault("A virtual board cannot be flashed. Choose it with `moteclaw sim --board`.")
        if runtime_info and runtime_info.platform == "rp2":
            profile = _upgrade_pico(port, runtime_info, options)
        elif is_pico and not runtime_info:
            raise Fault(f"No MicroPython answers on {port}. Plug it in with BOOTSEL held down.")
        else:
            port, chip = _enter_bootloader(port, description, set(other_ports))
            profile, saved_files = _flash_esp(port, chip, runtime_info, options)
    port, detected_profile = _wait_for_board(port, set(other_ports), profile)
    if profile.get("psram") and not (detected_profile.get("psram") or image):
        progress.print_note(
            f"MicroPython found no {profile['psram']} PSRAM, so the board has the limits of "
            f"{detected_profile['name']}. `moteclaw flash --force` writes the standard image."
        )
    if saved_files or (erase and profile["port"] == "rp2"):  # a UF2 image erases no file
        with maintenance.MaintenanceSession(port) as session:
            if saved_files:
                file_migration.restore_files(session, saved_files)
            else:
                session.remove_all_files()
        maintenance.wait_for_port(port)
    return port, detected_profile


def _enter_bootloader(
    port: str, description: str, other_ports: set[str]
) -> tuple[str, esp.ChipInfo]:
    """Return the bootloader's port and the chip. `other_ports` belong to other boards.

    An ESP32-S3's own port is MicroPython's USB device, which the ROM replaces with another. So
    esptool's reset makes the port disappear, and it may reappear under another name.
    """
    try:
        return port, esp.inspect_chip(port)
    except Fault:
        if description == ports.NATIVE_ESP_DESCRIPTION:
            for _ in iterate_attempts(REENUMERATION_TIMEOUT_S, interval_s=0.5):
                for device, new_description in ports.find_ports():
                    if device not in other_ports and new_description == description:
                        with contextlib.suppress(Fault):  # the OS may still be configuring it
                            return device, esp.inspect_chip(device)
        raise


def _flash_esp(
    port: str, chip: esp.ChipInfo, runtime_info: RuntimeInfo | None, options: _FlashOptions
) -> tuple[BoardProfile, SavedFiles | None]:
    """Write the image. Return its profile, and any files to restore once it has started."""
    saved_files = None
    try:
        profile = _select_esp_profile(chip, runtime_info, options)
        offset = profile["offset"]
        image = images.get_image(
            profile, options.image, lambda data: esp.get_image_error(data, chip, offset)
        )
        data = image.read_bytes()
        table = esp.read_image_partitions(data, offset)
        # An identical table implies MicroPython even if it is unresponsive after a failed write.
        has_files = runtime_info or chip.littlefs_size or chip.partitions == table
        keep_filesystem = (
            has_files
            and not options.erase
            and esp.is_filesystem_compatible(chip, table)
            and offset + len(data) <= esp.get_filesystem_offset(table)
        )
        question = f"Replace the firmware on {port} with {image.name}?"
        if keep_filesystem:
            _require_confirmation(options.confirm, f"{question} Its files are kept.")
        elif chip.littlefs_size and not options.erase:
            _require_confirmation(
                options.confirm,
                f"{question} The file system changes size, so its files are backed up, the flash "
                "is erased, and they are restored. That takes a few minutes.",
            )
            saved_files = file_migration.save_files(port, chip)
        else:
            _require_confirmation(
                options.confirm,
                f"Erase the {chip.name} on {port}, with its program and all its files, "
                f"and write {image.name}?",
            )
    except BaseException:
        esp.restart_chip(port)
        raise
    esp.write_image(port, image, offset, erase=not keep_filesystem)
    return profile, saved_files


def _select_esp_profile(
    chip: esp.ChipInfo, runtime_info: RuntimeInfo | None, options: _FlashOptions
) -> BoardProfile:
    """Return the requested PSRAM profile, or else the one for the PSRAM that `chip` has."""
    _check_chip(options.requested_profile, chip.name)
    if options.requested_profile and options.requested_profile.get("psram"):
        return options.requested_profile
    profiles = map(boards.load_profile, boards.list_board_names())
    if not (profile := next((it for it in profiles if it["chip"] == chip.name), None)):
        raise Fault(f"moteclaw does not run on {chip.name}. `moteclaw boards` lists those it does.")
    psram = chip.psram or (runtime_info.psram if runtime_info else None)
    # The image that would detect it drives pins 16 and 17, which other modules leave to the user.
    if chip.name == "ESP32" and not (psram or options.image):
        progress.print_note(
            "The bootloader cannot detect PSRAM outside the chip. If the module is a WROVER or "
            "has PSRAM, use --board esp32-psram."
        )
    return boards.find_variant(profile, psram)


def _flash_drive(drives: list[uf2.Drive], options: _FlashOptions) -> BoardProfile:
    requested_profile, image, confirm, erase = options
    if len(drives) > 1:
        drive_list = ", ".join(str(drive.path) for drive in drives)
        raise Fault(
            f"Several boards are in their bootloaders: {drive_list}. Choose one with --port."
        )
    drive = drives[0]
    _check_chip(requested_profile, drive.chip)
    profile = requested_profile or boards.load_profile(_DEFAULT_BOARD_BY_CHIP[drive.chip])
    if not (requested_profile or image):
        progress.print_note(
            f"The bootloader cannot tell which {drive.chip} board this is, so it is taken to be "
            f"a {profile['title']}. Use --board if it is not."
        )
    image = images.get_image(profile, image, lambda data: uf2.get_image_error(data, drive.chip))
    file_outcome = "all its files are too" if erase else "its files may be"
    _require_confirmation(
        confirm,
        f"Write {image.name} to {drive.path}? The board's program is erased, and {file_outcome}.",
    )
    uf2.write_image(drive, image)
    return profile


def _upgrade_pico(port: str, runtime_info: RuntimeInfo, options: _FlashOptions) -> BoardProfile:
    requested_profile, image, confirm, erase = options
    detected_profile = runtime_info.find_profile()
    if not (profile := requested_profile or detected_profile):
        raise Fault(
            f"moteclaw does not know the {runtime_info.machine}. Name its like with --board."
        )
    _check_chip(profile, "RP2350" if "RP2350" in runtime_info.machine else "RP2040")
    # The filesystem offset depends on the build, and is known only for stock builds.
    file_outcome = "are kept" if profile == detected_profile and not image else "may be erased"
    file_outcome = "are all erased" if erase else file_outcome
    image = images.get_image(
        profile, image, lambda data: uf2.get_image_error(data, profile["chip"])
    )
    _require_confirmation(
        confirm,
        f"Replace {runtime_info} on {port} with {image.name}? The board's files {file_outcome}.",
    )
    before = uf2.find_drives()
    with repl.open_connection(port) as transport:
        if repl.interrupt_program(transport):
            transport.exec_raw_no_follow("import machine; machine.bootloader()")
    for _ in iterate_attempts(RESTART_TIMEOUT_S):
        if new := [drive for drive in uf2.find_drives() if drive not in before]:
            uf2.write_image(new[0], image)
            return profile
    raise Fault(
        "The Pico's drive did not appear. Plug it in with BOOTSEL held down, mount the drive if "
        "your system does not, and try again without --port."
    )


def _check_chip(requested_profile: BoardProfile | None, chip: str) -> None:
    if requested_profile and requested_profile["chip"] != chip:
        raise Fault(
            f"This chip is {chip}, but {requested_profile['name']} has "
            f"{requested_profile['chip']}. Drop --board."
        )


def _require_confirmation(confirm: ConfirmCallback, question: str) -> None:
    if not confirm(question):
        raise Fault(f"Nothing was written. To go ahead, answer yes or add --yes: {question}")


def _wait_for_board(
    port: str | None, other_ports: set[str], profile: BoardProfile
) -> tuple[str, BoardProfile]:
    """Wait for MicroPython. A native USB port may reappear renamed; `other_ports` are skipped."""
    open_error = None
    with progress.show_spinner("Waiting for MicroPython to start"):
        for _ in iterate_attempts(RESTART_TIMEOUT_S):
            new_ports = [
                port_info.device
                for port_info in ports.find_ports()
                if port_info.device not in other_ports
            ]
            for candidate in dict.fromkeys([*new_ports, port] if port else new_ports):
                try:
                    runtime_info, open_error = repl.probe_runtime(candidate), None
                except Fault as fault:  # the OS may still be configuring the port
                    open_error = fault if candidate in new_ports else open_error
                    continue
                if runtime_info and not runtime_info.is_supported:
                    raise Fault(f"That image is {runtime_info}, and 1.28 is needed. Drop --image.")
                if runtime_info:
                    return candidate, runtime_info.find_profile() or profile
    raise open_error or Fault(
        "The image was written, but MicroPython does not answer. "
        "Plug the board in again with no button held, and try again."
    )
