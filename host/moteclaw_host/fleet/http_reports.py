"""Records PicoClaw's POST requests to /fleet/* in the member registry."""

import contextlib
from datetime import datetime

from moteclaw import Fault
from moteclaw_host.fleet.descriptions import describe_event
from moteclaw_host.fleet.member_registry import MemberRecord, MemberRegistry
from moteclaw_host.fleet.sanitization import sanitize_items, sanitize_number, sanitize_text
from moteclaw_host.fleet.store import Json

REPORT_PATHS = ("register", "heartbeat", "events", "genes/publish")

_DEFAULT_HEARTBEAT_S = 30  # PicoClaw's heartbeat interval


def record_report(registry: MemberRegistry, path: str, body: Json) -> None:
    """Record the `body` of a POST to /fleet/`path`. Raise `Fault` if it is invalid."""
    if "node_id" not in body:
        raise Fault("The body must be a JSON object with a node_id.")
    node = registry.register_member(body["node_id"], "http")
    if path == "register" and node.transport == "http":
        node.name = sanitize_text(body.get("node_name")) or node.id
        node.kind, node.version = (
            sanitize_text(body.get("type")),
            sanitize_text(body.get("version")),
        )
    elif path == "heartbeat":
        _record_heartbeat(node, body)
    elif path == "events":
        kind = sanitize_text(body.get("type"), 32) or "event"
        description = describe_event(node, kind, body.get("data"))
        registry.record_event(node, kind, description, _parse_timestamp(body), body.get("id"))
    elif path == "genes/publish":
        registry.record_gene(node, body.get("gene"))
    registry.mark_seen(node)
    if path == "register":
        registry.save_member(node)


def _record_heartbeat(node: MemberRecord, body: Json) -> None:
    """Update `node`. Infer the heartbeat interval from the gaps, ignoring outages."""
    statistics, timestamp = dict(sanitize_items(body.get("gene_stats"))), _parse_timestamp(body)
    counts = ((sanitize_number(statistics.get(name)), name) for name in ("genes", "capsules"))
    node.facts = [f"{count:g} {name}" for count, name in counts if count is not None]
    if node.transport == "http" and (gap_s := timestamp - node.heartbeat_at) > 0:
        node.every_s = min(gap_s, 4 * node.every_s) if node.heartbeat_at else _DEFAULT_HEARTBEAT_S
        node.heartbeat_at = timestamp
    node.every_s = node.every_s or _DEFAULT_HEARTBEAT_S


def _parse_timestamp(body: Json) -> float:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(str(body.get("timestamp"))).timestamp()
    return 0
