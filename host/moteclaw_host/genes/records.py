"""Gene, capsule and event records in PicoClaw's format, and their asset ids."""

import hashlib
import json
import math
import platform
import sys
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any

from moteclaw import Fault
from moteclaw_host.genes import steps

Json = dict[str, Any]

CATEGORIES = ("repair", "optimize", "innovate")
INTENT_BY_SIGNAL = {
    "sensor_error": "repair",
    "threshold_breach": "repair",
    "response_too_slow": "optimize",
    "cross_sensor_anomaly": "innovate",
    "new_pattern_detected": "innovate",
    "time_pattern": "optimize",
    "strategy_proven": "optimize",
    "unknown_situation": "innovate",
}
MAX_STEPS, MAX_STEP_LENGTH = 20, 500

_SCHEMA_VERSION = "1.0.0"
_GO_ESCAPES = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&\u2028\u2029"}
_GO_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_EMPTY_ENVIRONMENT = {
    "hardware": "", "go_version": "", "platform": "", "arch": "", "sensors": None,
    "llm_provider": "",
}  # fmt: skip
_DEFAULT_CONSTRAINTS = {"max_retries": 0, "timeout_seconds": 0, "requires": None, "forbids": None}
_DEFAULT_GENE: Json = {
    "type": "Gene",
    "id": "",
    "schema_version": _SCHEMA_VERSION,
    "asset_id": "",
    "category": "optimize",
    "scenario": "generic",
    "signals_match": None,
    "strategy": None,
    "constraints": _DEFAULT_CONSTRAINTS,
    "validation": None,
    "confidence": 0.5,
    "verified_by": 0,
    "env_fingerprint": _EMPTY_ENVIRONMENT,
    "parent_gene": "",
    "created_at": "",
}


class Gene:
    """An immutable, validated view of a gene record. Unknown fields are preserved."""

    def __init__(self, record: object) -> None:
        if not isinstance(record, dict):
            raise Fault("A gene must be an object.")
        self.record: Json = _DEFAULT_GENE | (record := _normalize_keys(record, _DEFAULT_GENE))
        self.has_constraints = "constraints" in record
        self.id: str = _get_field(self.record, "id", str)
        try:
            self._parse_record(self.record)
        except Fault as fault:
            raise Fault(f"In the gene {self.id[:64] or 'without an id'}, {fault}") from None

    def _parse_record(self, record: Json) -> None:
        explicit_constraints = _normalize_keys(
            _get_field(record, "constraints", dict), _DEFAULT_CONSTRAINTS
        )
        constraints = record["constraints"] = _DEFAULT_CONSTRAINTS | explicit_constraints
        self.category: str = _get_field(record, "category", str).strip().lower()
        self.scenario: str = _get_field(record, "scenario", str).strip().lower() or "generic"
        record["asset_id"] = _get_field(record, "asset_id", str)
        self.parent: str = _get_field(record, "parent_gene", str)
        self.signals = frozenset(
            name.strip().lower() for name in _get_string_list(record, "signals_match")
        )
        self.steps = _get_string_list(record, "strategy")
        self.requires, self.forbids = (
            _get_string_list(constraints, "requires"),
            _get_string_list(constraints, "forbids"),
        )
        self.max_retries = int(_get_number(constraints, "max_retries", 10**9))
        self.timeout_s = _get_number(constraints, "timeout_seconds", 10**9)
        self.confidence = _get_number(record, "confidence", 1)
        self.verified_by = int(_get_number(record, "verified_by", 10**9))
        if not self.id:
            raise Fault("id must be set.")
        if _get_field(record, "type", str).strip().lower() not in ("gene", ""):
            raise Fault('type must be "Gene".')
        if _get_field(record, "schema_version", str).partition(".")[0] not in ("1", ""):
            raise Fault(f"schema_version must be {_SCHEMA_VERSION}. Upgrade moteclaw.")

    @cached_property
    def actions(self) -> tuple[steps.Action, ...]:
        return steps.parse_actions(self.steps)

    @cached_property
    def fingerprint(self) -> str:
        return steps.compute_fingerprint(self.steps)

    @cached_property
    def required_outputs(self) -> frozenset[str]:
        return frozenset(action.device for action in self.actions)

    def replace_fields(self, **fields: object) -> Gene:
        """Return a copy with `fields` replaced and the asset id recomputed."""
        record = self.record | fields
        return Gene(record | {"asset_id": compute_gene_asset_id(record)})


def compute_gene_asset_id(record: Json) -> str:
    constraints = record.get("constraints") or {}
    return _compute_asset_id(
        *(record.get(field) or "" for field in ("id", "category", "scenario")),
        "|".join(sorted(record.get("signals_match") or ())),
        "|".join(record.get("strategy") or ()),
        _encode_go_json(
            {
                field: constraints.get(field, default)
                for field, default in _DEFAULT_CONSTRAINTS.items()
            }
        ),
    )


def compute_capsule_asset_id(record: Json) -> str:
    return _compute_asset_id(
        record["gene_id"],
        "|".join(sorted(record["trigger"] or ())),
        record["summary"],
        record["outcome"]["status"],
        record["outcome"]["details"],
        _encode_go_json(record["sensor_data"], sort_keys=True),
    )


def get_intent(signals: Iterable[str]) -> str:
    return next(
        (INTENT_BY_SIGNAL[signal] for signal in INTENT_BY_SIGNAL if signal in signals), "optimize"
    )


def validate_strategy_size(strategy: list[str]) -> None:
    """Raise Fault if `strategy`, from a model or a peer, is empty or too long for a prompt."""
    if not 0 < len(strategy) <= MAX_STEPS or max(map(len, strategy)) > MAX_STEP_LENGTH:
        raise Fault(f"A strategy has 1 to {MAX_STEPS} steps of up to {MAX_STEP_LENGTH} characters.")


def create_gene(now: float, record_id: str, **fields: Any) -> Gene:
    metadata = {"env_fingerprint": _get_environment(), "created_at": format_timestamp(now)}
    return Gene({"id": record_id} | metadata | fields).replace_fields()


def create_capsule(
    now: float,
    record_id: str,
    gene: Gene | None,
    signals: list[str],
    summary: str,
    status: str,
    metrics: Json,
    readings: Json | None,
) -> Json:
    record = {
        "type": "Capsule",
        "id": record_id,
        "schema_version": _SCHEMA_VERSION,
        "asset_id": "",
        "gene_id": gene.id if gene else "",
        "trigger": signals,
        "summary": summary,
        "confidence": gene.confidence if gene else 0.5,
        "outcome": {"status": status, "details": summary, "metrics": metrics},
        "env_fingerprint": _get_environment(),
        "sensor_data": readings or None,
        "created_at": format_timestamp(now),
    }
    return record | {"asset_id": compute_capsule_asset_id(record)}


def create_event(capsule: Json) -> Json:
    return {
        "type": "EvolutionEvent",
        "id": capsule["id"].replace("cap_", "evt_"),
        "intent": get_intent(capsule["trigger"]),
        "gene_id": capsule["gene_id"],
        "capsule_id": capsule["id"],
        "signals": capsule["trigger"],
        "outcome": capsule["outcome"],
        "timestamp": capsule["created_at"],
    }


def format_timestamp(now: float) -> str:
    return datetime.fromtimestamp(int(now)).astimezone().isoformat().replace("+00:00", "Z")


def _get_environment() -> Json:
    machine = platform.machine()
    return _EMPTY_ENVIRONMENT | {"platform": sys.platform, "arch": _GO_ARCHES.get(machine, machine)}


def _compute_asset_id(*parts: str) -> str:
    return "sha256-" + hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()


def _encode_go_json(value: Any, sort_keys: bool = False) -> str:
    """Encode as Go does: integral floats have no fraction, and HTML metacharacters are escaped."""
    normalized = json.loads(json.dumps(value), parse_float=_parse_float_or_int)
    text = json.dumps(normalized, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.translate(_GO_ESCAPES)


def _parse_float_or_int(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _normalize_keys(record: Json, known: Json) -> Json:
    """Lower-case the keys that are in `known`. Go ignores case, so "Forbids" must apply too."""
    if record.keys() <= known.keys():
        return record
    lowercase_names = {name: name.strip().lower() for name in record}
    return {
        lowercase_names[name] if lowercase_names[name] in known else name: record[name]
        for name in record
    }


def _get_field(record: Json, name: str, expected_type: type) -> Any:
    if (value := record[name]) is None:
        return expected_type()
    if not isinstance(value, expected_type):
        type_names: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
        raise Fault(f"{name} must be {type_names[expected_type]}.")
    return value


def _get_string_list(record: Json, name: str) -> list[str]:
    if not all(isinstance(item, str) for item in _get_field(record, name, list)):
        raise Fault(f"{name} must be a list of strings.")
    return record[name] or []


def _get_number(record: Json, name: str, maximum: int) -> float:
    value = record[name] or 0
    if type(value) not in (int, float) or not (0 <= value <= maximum and math.isfinite(value)):
        raise Fault(f"{name} must be a number from 0 to {maximum}.")
    return value
