"""Connects a node's gene pool to the fleet. The `genes` package selects what is exchanged."""

import time
from typing import Any

from moteclaw import Fault
from moteclaw.mqtt import topics
from moteclaw_host.genes import replication
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base import config
from moteclaw_host.node.genes import configuration
from moteclaw_host.node.hardware import Hands
from moteclaw_host.node.hardware.types import qualify_device_name

_MAX_PAYLOAD_BYTES = 32 * 1024


class GeneReplicator:
    """Imports other members' genes and selects this node's genes for publication."""

    def __init__(self, assistant: Assistant) -> None:
        self._assistant, self._profile = assistant, assistant.profile
        self._store, self._preset = (
            configuration.create_store(self._profile),
            configuration.get_preset(self._profile),
        )
        self._withheld_gene_ids: set[str] = set()
        self.reset_session()

    def reset_session(self) -> None:
        """Clear the received state at the start of a session, when the broker resends it all."""
        self.published_asset_ids: set[str] = set()  # this node's assets on the broker
        self._received_genes = replication.PeerReports()
        self._last_import_state: object = None

    def handle_gene_message(
        self, sender: str, asset_id: str, payload: bytes, own_name: str
    ) -> None:
        if sender == own_name:
            (self.published_asset_ids.add if payload else self.published_asset_ids.discard)(
                asset_id
            )
            return
        try:
            if len(payload) > _MAX_PAYLOAD_BYTES:
                raise Fault("Its payload exceeds the size limit.")
            self._received_genes.update_report(
                sender, asset_id, topics.decode_payload(payload).get("gene") if payload else None
            )
        except Fault as fault:
            self._assistant.log.warning("A gene from %r is refused. %r", sender, str(fault))

    def import_genes(self) -> None:
        hands = self._assistant.part(Hands)
        outputs = frozenset(
            qualify_device_name(board_name, device.name)
            for board_name in hands.list_boards()
            for device in hands.inventory.get_entry(board_name).devices
            if device.max_value
        )
        if self._received_genes.change_count and self._last_import_state != (
            state := (self._received_genes.change_count, outputs)
        ):
            with self._store.edit() as pool:
                adopted = self._received_genes.merge_into_pool(pool, outputs)
            self._last_import_state = state
            for gene in adopted:
                self._assistant.log.info("The fleet has a new gene, unproven here: %r", gene.id)

    def list_publishable_genes(self) -> list[dict[str, Any]]:
        """Return the gene records to publish, except those that may contain a secret."""
        settings, publishable = self._profile.settings, []
        if not (settings["gene.enabled"] and settings["gene.auto_publish"]):
            return []
        secrets = config.collect_secrets(settings, self._profile.environment)
        for record in replication.list_shareable_genes(
            self._store.read(), self._preset, time.time()
        ):
            if not replication.may_contain_secret(record, secrets):
                publishable.append(record)
            elif record["id"] not in self._withheld_gene_ids:
                self._withheld_gene_ids.add(record["id"])
                self._assistant.log.warning("%r may hold a secret, so it stays here.", record["id"])
        return publishable

    def get_statistics(self) -> dict[str, Any]:
        return {
            "genes": len(self._store.read().genes),
            "capsules": len(self._store.read_capsules()),
            "strategy": self._profile.settings["gene.strategy"],
            "drift": self._preset.exploration,
        }
