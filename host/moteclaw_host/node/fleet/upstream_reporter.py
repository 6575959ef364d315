"""PicoClaw's reports to `edge.cloud_endpoint`: registration, heartbeats, events and genes."""

import asyncio
import contextlib
import time
from typing import Any

from moteclaw import Fault, __version__
from moteclaw.net.http_client import HttpClient
from moteclaw.runtime import system
from moteclaw.runtime.backoff import compute_backoff_s
from moteclaw_host.common import timing
from moteclaw_host.common.http_fetch import fetch_url
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base import fleet_identity
from moteclaw_host.node.base.fleet_identity import AGENT_TYPE
from moteclaw_host.node.fleet.gene_replicator import GeneReplicator
from moteclaw_host.node.fleet.outbox import Event, EventOutbox

_TIMEOUT_S = 10
_OUTBOX_POLL_S = 1
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 1, 60
_PERMANENT_ERROR_CODES = (400, 413, 422)  # drop the body, or it would block the queue


class UpstreamReporter:
    """Sends this node's reports to a PicoClaw fleet server."""

    def __init__(self, assistant: Assistant, outbox: EventOutbox) -> None:
        self._assistant, self._settings, self._outbox = assistant, assistant.settings, outbox
        self._node_id, self._gene_replicator = (
            fleet_identity.get_node_id(assistant.profile),
            GeneReplicator(assistant),
        )
        self._client = HttpClient(assistant.network)
        self._published: dict[str, Any] = {}
        self._failure_count, self._error_message = 0, ""

    async def run(self) -> None:
        """Report until cancelled. Register again after a failure: the server may lose its state."""
        while True:
            try:
                await self._register_node()
                await self._send_reports()
            except Fault as fault:
                if self._error_message != (error_message := str(fault)):
                    self._assistant.log.warning("edge.cloud_endpoint: %s Trying again.", fault)
                self._error_message = error_message
            finally:
                self._client.close()
            self._failure_count += 1
            await asyncio.sleep(
                compute_backoff_s(
                    self._failure_count, _INITIAL_BACKOFF_S, _MAX_BACKOFF_S, has_jitter=True
                )
            )

    async def _register_node(self) -> None:
        self._published.clear()
        await self._post_report(
            "register",
            node_name=self._settings["edge.node_name"] or self._node_id,
            type=AGENT_TYPE,
            capabilities=["sensor", "exec", "cron", "alert"],
            version=__version__,
        )

    async def _send_reports(self) -> None:
        next_heartbeat_at = 0.0
        while True:
            self._outbox.wake_event.clear()
            if time.monotonic() >= next_heartbeat_at:
                next_heartbeat_at = time.monotonic() + self._settings["edge.heartbeat_seconds"]
                await self._send_heartbeat()
            await self._outbox.deliver_events(self._post_event)
            self._failure_count, self._error_message = 0, ""
            await timing.wait_for_event(self._outbox.wake_event, _OUTBOX_POLL_S)

    async def _post_event(self, event: Event) -> None:
        fields = {key: event[key] for key in ("id", "type", "data")}
        await self._post_report("events", timestamp=_format_timestamp(event["time"]), **fields)

    async def _send_heartbeat(self) -> None:
        now, statistics, offers = _format_timestamp(time.time()), {}, []
        with contextlib.suppress(Fault):  # a corrupt gene file must not stop heartbeats
            statistics, offers = (
                self._gene_replicator.get_statistics(),
                self._gene_replicator.list_publishable_genes(),
            )
        await self._post_report("heartbeat", status="online", timestamp=now, gene_stats=statistics)
        for record in offers:
            if record["proven"] and self._published.get(record["asset_id"]) != record:
                await self._post_report("genes/publish", gene=record, timestamp=now)
                self._published[record["asset_id"]] = record

    async def _post_report(self, path: str, **fields: object) -> None:
        """POST to /fleet/`path`. Redirects are not followed, so the token cannot leak."""
        body, token = system.to_json({"node_id": self._node_id, **fields}), self._get_token()
        headers = "Content-Type: application/json\r\n"
        headers += f"Authorization: Bearer {token}\r\n" * bool(token)
        url = f"{self._settings['edge.cloud_endpoint'].rstrip('/')}/fleet/{path}"
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                status_code, _ = await fetch_url(self._client, url, 2 * _TIMEOUT_S, headers, body)
        except ValueError:
            raise Fault(
                "The URL must look like https://host, with no password or spaces."
            ) from None
        except TimeoutError:
            raise Fault(f"The server did not answer within {_TIMEOUT_S} s.") from None
        if status_code in _PERMANENT_ERROR_CODES and path in ("events", "genes/publish"):
            self._assistant.log.warning(
                "edge.cloud_endpoint refused one of %s: %s", path, status_code
            )
        elif status_code >= 300:
            hint = "edge.cloud_token" if status_code in (401, 403) else "the address and the server"
            raise Fault(f"The server answered {status_code} to /fleet/{path}. Check {hint}.")

    def _get_token(self) -> str:
        if not (token := self._settings["edge.cloud_token"]).isprintable():
            raise Fault("edge.cloud_token holds an unusual character. Copy it again.")
        return str(token)


def _format_timestamp(timestamp: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))
