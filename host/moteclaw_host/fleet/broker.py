"""Runs Mosquitto on loopback, for the demo, benchmarks and tests."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

lazy import trustme

from moteclaw import Fault
from moteclaw_host.common import child_process, conda
from moteclaw_host.fleet import mosquitto_config

_STARTUP_TIMEOUT_S = 20
_READY_LOG_TEXT = b" running"  # Mosquitto logs this once it listens


def find_executable(name: str = "mosquitto") -> Path:
    """Return the path of a Mosquitto program from PATH, or else install it from conda-forge."""
    if executable := shutil.which(name):
        return Path(executable)
    path = conda.install_program(name, "mosquitto 2.*")
    return path.parent.parent / "sbin" / name if name == "mosquitto" else path


class Broker:
    """Runs Mosquitto in a `with` block, with the generated ACL, and TLS if `authority` is set."""

    def __init__(
        self,
        members: Iterable[str] = (),
        controllers: Iterable[str] = (),
        authority: trustme.CA | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        self.host = host
        self._temp_directory = tempfile.TemporaryDirectory()
        self.directory, self.ca_file, tls = Path(self._temp_directory.name), "", None
        with socket.create_server((host, 0)) as probe:
            self.port: int = probe.getsockname()[1]
        if authority:
            self.ca_file, pem_path = str(self.directory / "ca.pem"), self.directory / "broker.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            certificate = authority.issue_cert(host, "localhost")
            certificate.private_key_and_cert_chain_pem.write_to_path(str(pem_path))
            tls = pem_path, pem_path
        self.url = f"{'mqtts' if tls else 'mqtt'}://{host}:{self.port}"
        self.passwords = mosquitto_config.write_config(
            self.directory, members, controllers, (host, self.port), tls
        )
        self.log_path = self.directory / "mosquitto.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        self._temp_directory.cleanup()

    def get_settings(self, name: str = mosquitto_config.FLEET_ACCOUNT) -> dict[str, str]:
        """Return the settings with which the account `name` connects."""
        settings = {"mqtt.url": self.url, "mqtt.name": name, "mqtt.password": self.passwords[name]}
        return settings | ({"ca_file": self.ca_file} if self.ca_file else {})

    def build_client_command(
        self, client: str, name: str = mosquitto_config.FLEET_ACCOUNT
    ) -> list[str]:
        """Return the connection arguments for `client`: mosquitto_pub or mosquitto_sub."""
        arguments = [str(find_executable(client)), "-h", self.host, "-p", str(self.port)]
        arguments += ["-u", name, "-P", self.passwords[name]]
        return arguments + (["--cafile", self.ca_file] if self.ca_file else [])

    def start(self) -> None:
        """Start Mosquitto and wait until it listens. Raise `Fault` if it exits or times out."""
        command = [
            str(find_executable()),
            "-c",
            str(self.directory / mosquitto_config.CONFIG_FILENAME),
        ]
        with self.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                command,
                stdout=log_file,
                stderr=log_file,
                env=child_process.get_child_environment(),
                process_group=0,
            )
        deadline = time.monotonic() + _STARTUP_TIMEOUT_S
        while _READY_LOG_TEXT not in self.log_path.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise Fault(f"Mosquitto did not start:\n{self.log_path.read_text().strip()}")
            time.sleep(0.01)

    def stop(self, kill: bool = False) -> None:
        """Stop Mosquitto. Unless `kill` is true, it persists its state for the next `start`."""
        if self.process:
            self.process.kill() if kill else self.process.terminate()
            self.process.wait()
            self.process = None
