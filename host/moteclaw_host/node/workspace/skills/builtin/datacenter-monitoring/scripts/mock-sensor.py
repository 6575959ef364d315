#!/usr/bin/env python3
"""Readings from a simulated room of six racks, with the flags and output of PicoClaw's script."""

import argparse
import json
import os
import random
import sys
from datetime import UTC, datetime
from typing import Any

try:
    from moteclaw_host.sim.plants.datacenter import HUMIDITY_LIMIT, RACKS, WARNING_C, Datacenter
except ImportError:  # once installed, the first line names the Python that has moteclaw
    with open(__file__, encoding="utf-8") as script:
        python = script.readline()[2:].strip()
    if python == sys.executable or not os.path.isfile(python):
        sys.exit("This needs moteclaw. Run `moteclaw skills install-builtin --force`.")
    os.execv(python, [python, *sys.argv])

Reading = dict[str, Any]

CRITICAL_C, SET_POINT_C = 40.0, 22.0
STATUS_MARKERS = {"warning": " [!]", "critical": " [!!!]"}
FLAGS = {
    "--all": "read every rack",
    "--summary": "with --all, print a table",
    "--chaos": "with --all, fail 10%% of the sensors and spike 15%%",
    "--spike": "with --rack, add 10 to 18 degrees",
    "--fail": "with --rack, fail its sensor",
    "--hvac": "report on the cooling",
}


def format_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def read_racks(rng: random.Random, faults: dict[str, str]) -> list[Reading]:
    """Simulate an hour and read the racks in `faults`, whose values are "dead", "spike" or ""."""
    datacenter = Datacenter(seed=rng.getrandbits(32), start_hour=rng.uniform(0, 24))
    datacenter.outputs["cooling"] = 1
    datacenter.step(3600)
    for rack, kind in faults.items():
        for sensor in (rack, f"{rack}_humidity") if kind else ():
            datacenter.inject_fault(f"{kind}:{sensor}")
    values = datacenter.readings()
    return [
        build_reading(rack.upper(), values[rack], values[f"{rack}_humidity"]) for rack in faults
    ]


def build_reading(rack: str, celsius: float | None, humidity: float | None) -> Reading:
    if celsius is None or humidity is None:
        error = f"Sensor read failure: I2C timeout at rack {rack}"
        return {"rack": rack, "error": error, "timestamp": format_timestamp(), "status": "error"}
    celsius = round(celsius, 1)
    return {
        "rack": rack,
        "temperature": celsius,
        "humidity": round(humidity, 1),
        "threshold_temp": WARNING_C,
        "threshold_humidity": HUMIDITY_LIMIT,
        "timestamp": format_timestamp(),
        "status": ("normal", "warning", "critical")[(celsius > WARNING_C) + (celsius > CRITICAL_C)],
    }


def format_summary(readings: list[Reading]) -> str:
    row = "{:6} {:<12} {:<14} {}".format
    lines = ["", f"[DC] Datacenter Sensor Readings -- {datetime.now(UTC):%F %T} UTC", ""]
    lines += [row("Rack", "Temp (C)", "Humidity (%)", "Status"), "-" * 46]
    for rack_reading in readings:
        values = rack_reading.get("temperature", "ERROR"), rack_reading.get("humidity", "---")
        lines.append(
            row(
                rack_reading["rack"],
                *values,
                rack_reading["status"] + STATUS_MARKERS.get(rack_reading["status"], ""),
            )
        )
    lines.append("")
    if warning_lines := [
        f"  - {rack_reading['rack']}: {rack_reading['temperature']}C"
        for rack_reading in readings
        if rack_reading["status"] in STATUS_MARKERS
    ]:
        lines += [
            f"[WARNING] {len(warning_lines)} rack(s) above threshold ({WARNING_C}C):",
            *warning_lines,
        ]
    if error_lines := [
        f"  - {rack_reading['rack']}: {rack_reading['error']}"
        for rack_reading in readings
        if "error" in rack_reading
    ]:
        lines += [f"[ERROR] {len(error_lines)} sensor error(s):", *error_lines]
    return "\n".join(
        lines if warning_lines or error_lines else [*lines, "[OK] All racks within normal range."]
    )


def read_hvac(rng: random.Random) -> Reading:
    (status,) = rng.choices(("running", "standby", "offline"), (4, 1, 1))
    return {
        "hvac_status": status,
        "cooling_mode": "auto" if status == "running" else "manual",
        "set_point": SET_POINT_C,
        "timestamp": format_timestamp(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rack", metavar="ID", help="read one rack, A1 to B3")
    for flag, help_text in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=help_text)
    parser.add_argument("--seed", type=int, help="give the same readings every time")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    if arguments.hvac:
        print(json.dumps(read_hvac(rng), indent=2))
    elif arguments.all or not arguments.rack:
        weights = (10, 15, 75) if arguments.all and arguments.chaos else (0, 0, 1)
        faults = {rack: rng.choices(("dead", "spike", ""), weights)[0] for rack in RACKS}
        readings = read_racks(rng, faults)
        print(
            format_summary(readings)
            if arguments.summary or not arguments.all
            else json.dumps(readings, indent=2)
        )
    elif (rack := arguments.rack.strip().lower()) in RACKS:
        fault = "dead" if arguments.fail else "spike" if arguments.spike else ""
        print(json.dumps(read_racks(rng, {rack: fault})[0], indent=2))
    else:
        rack_names = [name.upper() for name in RACKS]
        print(json.dumps({"error": f"Unknown rack: {rack.upper()}", "available": rack_names}))
        sys.exit(1)


if __name__ == "__main__":
    main()
