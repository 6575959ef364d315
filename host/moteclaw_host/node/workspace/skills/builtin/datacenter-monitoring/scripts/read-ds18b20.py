#!/usr/bin/env python3
"""Reads the DS18B20 probes on Linux's 1-Wire bus. A probe that cannot be trusted is an error."""

import argparse
import json
import re
import sys
from pathlib import Path

POWER_ON_VALUE = 85_000  # reported by a probe that lost power before it could measure


def read_probe(probe: Path) -> dict[str, object]:
    try:
        text = (probe / "w1_slave").read_text()
    except OSError as error:
        return {"error": f"Sensor read failure: {error.strerror}"}
    match = re.search(r"YES\n.* t=(-?\d+)", text)
    if not match or text.startswith("00 " * 9):  # a shorted line reads as zeros, with a valid CRC
        return {"error": "Sensor read failure: no valid data. Check the cable and the pull-up"}
    if (millidegrees := int(match[1])) == POWER_ON_VALUE or not -55_000 <= millidegrees <= 125_000:
        return {"error": f"Sensor read failure: it says {millidegrees / 1000}. Check its power"}
    return {"temperature": round(millidegrees / 1000, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racks", nargs="*", metavar="RACK=ID", help="such as A1=28-0316a2794c1f")
    parser.add_argument("--bus", type=Path, default=Path("/sys/bus/w1/devices"))
    arguments = parser.parse_args()
    probes = {rack.partition("=")[0]: rack.rpartition("=")[2] for rack in arguments.racks}
    probes = probes or {path.name: path.name for path in sorted(arguments.bus.glob("28-*"))}
    if not probes:
        sys.exit(f"There is no probe in {arguments.bus}. DEPLOY.md says how to connect one.")
    print(
        json.dumps(
            [{"rack": rack, **read_probe(arguments.bus / probes[rack])} for rack in probes],
            indent=2,
        )
    )


if __name__ == "__main__":
    main()
