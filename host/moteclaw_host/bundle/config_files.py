"""Builds the settings files that are deployed to a board."""

import json
from pathlib import Path
from typing import Any

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives.serialization import Encoding

from moteclaw import Fault
from moteclaw.runtime import cpython
from moteclaw.settings import loader
from moteclaw.settings.node_cpython import NODE_SETTINGS
from moteclaw_host.bundle.build_cache import Files
lazy from moteclaw.net import errors


def load_inherited_settings() -> dict[str, Any]:
    """Return the host's stored settings for a new board, without the per-device `mqtt.*` keys."""
    stored = loader.validate_settings(
        loader.read_settings_file(path := cpython.get_settings_path()), path
    )
    return {key: value for key, value in stored.items() if not key.startswith("mqtt.")}


def build_config_files(values: dict[str, Any]) -> Files:
    """Return config.json for the complete settings `values`, and ca.pem if `ca_file` is set."""
    values = {key: value for key, value in values.items() if key not in NODE_SETTINGS}
    values["timezone_rule"] = values["timezone_rule"] or cpython.get_zone_rule(values["timezone"])
    files = {}
    if values["ca_file"]:
        files["ca.pem"] = _extract_certificates(values["ca_file"])
        values["ca_file"] = "ca.pem"
    return files | {"config.json": json.dumps(loader.to_document(values), indent=2).encode()}


def _extract_certificates(ca_file: str) -> bytes:
    """Return only the certificates in `ca_file`, so that no private key is deployed."""
    try:
        certificates = x509.load_pem_x509_certificates(Path(ca_file).expanduser().read_bytes())
    except OSError, ValueError:
        raise errors.create_ca_file_error(ca_file) from None
    if len(certificates) > 4:
        raise Fault(f"ca_file {ca_file} has {len(certificates)} roots, and a board has room for 4.")
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
