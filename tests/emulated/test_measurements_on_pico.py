"""The measurements of `moteclaw doctor --hardware` on real firmware. Timings are only printed."""

from emulated.firmware import build_clock_boot_file, build_config_files, wait_until_online
from emulated.pico import PROFILE, EmulatedPico
from moteclaw_host.bundle import builder
from moteclaw_host.sim.scripted import ScriptedModel
from moteclaw_host.usb import hardware_report


async def test_measurements_match_the_pico_w(image, address):
    with ScriptedModel(address=address) as model:
        files = builder.build_firmware(PROFILE) | build_config_files(model, address)
        async with EmulatedPico(image, build_clock_boot_file() | files) as pico:
            await wait_until_online(pico)
            levels = [pin.value.name for pin in pico.chip.gpio[:23]]
            result = await pico.request("measure", for_s=1)
            assert [pin.value.name for pin in pico.chip.gpio[:23]] == levels
            assert pico.reset_times_s == []
    measurements = hardware_report.parse_measurements(result)
    findings = {it.name: it for it in hardware_report.evaluate_measurements(measurements)}
    print("", *findings.values(), sep="\n")
    assert not measurements.is_virtual and measurements.idf_heap is None
    assert measurements.stack_used_bytes < measurements.stack_limit_bytes <= 8192
    assert findings["GC heap"].verdict == findings["stack"].verdict == "ok"
    assert isinstance(measurements.handshake.result, int) and model.connection_count == 1
    assert findings["flash"].verdict != "FAILED"
