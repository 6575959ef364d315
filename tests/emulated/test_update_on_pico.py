"""A signed update of a fully compressed firmware. Timings are printed, not asserted."""

from emulated.firmware import build_clock_boot_file, build_config_files, wait_until_online
from emulated.pico import PROFILE, EmulatedPico
from moteclaw.channels.console import GREETING
from moteclaw_host.sim.scripted import ScriptedModel
from support.large_firmware import build_largest_firmware
from support.release_server import ReleaseServer, build_tools, build_trusting_files

DATA_BYTES = 16_384  # the emulated radio stalls after about 255 frames


async def test_update_is_downloaded_tried_and_confirmed(image, address):
    firmware = build_largest_firmware(PROFILE)
    with ScriptedModel(address=address) as model, ReleaseServer(address=address) as server:
        files = firmware | build_config_files(model, address) | build_trusting_files()
        changes = build_tools(2) | {"main.py": firmware["main.py"] + b"\n"}
        changes["user/data"] = bytes(DATA_BYTES)
        counter = server.publish_release(PROFILE, firmware | changes)
        async with EmulatedPico(image, files | build_clock_boot_file()) as pico:
            await wait_until_online(pico)
            start_s = pico.get_time_s()
            assert "Downloaded" in await pico.request("say", text=f"/update {server.url}")
            downloaded_s = pico.get_time_s()
            print(f"\nVerified and downloaded in {downloaded_s - start_s:.1f} s")
            await pico.wait_for_reset(0)
            await pico.wait_for_reset(1, timeout_s=20)
            stopped_s, switched_s = pico.reset_times_s
            print(f"Switched in {switched_s - stopped_s:.1f} s")
            await pico.read_until(GREETING.encode())
            print(f"Ready {pico.last_output_s - stopped_s:.1f} s after the first reset")
            await pico.read_until(b"has passed")
            print(f"Confirmed {pico.last_output_s - start_s:.1f} s after the command")
            assert await pico.request("say", text="/version") == "2"
            assert (await pico.request("status"))["release"] == counter
    assert len(pico.reset_times_s) == 2
