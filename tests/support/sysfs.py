"""A fake sysfs tree, and the device declarations for it."""

import json

W1_SLAVE_TEMPLATE = "72 01 4b 46 7f ff 0e 10 57 : crc=57 %s\n72 01 4b 46 7f ff 0e 10 57 t=%d\n"


class FakeSysfs:
    def __init__(self, root):
        self.root = root
        for name, text in {
            "gpio/export": "",
            "gpio/gpio17/direction": "in",
            "gpio/gpio18/direction": "in",
            "gpio/gpio4/direction": "out",
            "gpio/gpio4/value": "1\n",
            "pwmchip0/pwm0/period": "0\n",
            "pwmchip0/pwm0/duty_cycle": "0\n",
            "pwmchip0/pwm0/enable": "0\n",
            "iio/in_voltage0_raw": "2100\n",
            "28-01/w1_slave": W1_SLAVE_TEMPLATE % ("YES", 23125),
            "thermal/temp": "41500\n",
        }.items():
            self[name] = text

    def __getitem__(self, name):
        return (self.root / name).read_text()

    def __setitem__(self, name, text):
        """Replace the file atomically, as the kernel's files change."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def create_device_record(self, name, kind, path, **extra_fields):
        return {"name": name, "kind": kind, "path": str(self.root / path), **extra_fields}

    def create_document(self):
        soil = {"unit": "%", "scale": [[3000, 0], [1200, 100]], "every_s": 1}
        return {
            "devices": [
                self.create_device_record(
                    "pump", "switch", "gpio/gpio17", active_low=True, max_on_s=60
                ),
                self.create_device_record("air", "switch", "gpio/gpio18", safe="on"),
                self.create_device_record("door", "button", "gpio/gpio4", active_low=True),
                self.create_device_record("fan", "pwm", "pwmchip0/pwm0", frequency=25_000),
                self.create_device_record("soil", "analog", "iio/in_voltage0_raw", **soil),
                self.create_device_record("water", "ds18b20", "28-01"),
                self.create_device_record("cpu", "chip_temperature", "thermal/temp"),
            ],
            "rules": [
                {
                    "name": "open",
                    "when": "door",
                    "then": ["pump on", "air off", "fan 60", "notify Open"],
                }
            ],
        }

    @property
    def outputs(self):
        names = ("gpio/gpio17/direction", "gpio/gpio18/direction", "pwmchip0/pwm0/duty_cycle")
        return tuple(self[name] for name in names)

    def open_door(self):
        self["gpio/gpio4/value"] = "0\n"


SAFE_OUTPUTS, ACTIVE_OUTPUTS = ("high", "high", "0"), ("low", "low", "24000")
EXPECTED_READINGS = (
    "air: on\ncpu: 41.5 °C\ndoor: 0\nfan: 0 %\npump: off\nsoil: 50 %\nwater: 23.1 °C"
)


def write_hardware_file(directory, document=None, **sections):
    (directory / "hardware.json").write_text(json.dumps((document or {}) | sections))
