"""Builds proven genes and their replicated records."""

import json

from moteclaw_host.genes import replication, selection
from moteclaw_host.genes.store import MemoryStore

NOW = 1_800_000_000
BALANCED = selection.PRESETS["balanced"]


def create_proven_gene(pool, strategy, problem="shed.soil low", outcomes=("success",) * 8, now=NOW):
    gene = pool.create_gene(now, strategy, ["threshold_breach"], "greenhouse", 600, None)
    for status in outcomes:
        gene = pool.record_outcome(now, gene, problem, status, 120)
    return gene


def create_gene_record(strategy=("Set shed.pump on for 30s",)):
    pool = MemoryStore().read()
    create_proven_gene(pool, list(strategy))
    return json.loads(json.dumps(replication.list_shareable_genes(pool, BALANCED, NOW)))[0]


def list_candidates(pool, problem, outputs):
    context = selection.SelectionContext(NOW, {"threshold_breach"}, "greenhouse", problem, outputs)
    return [
        choice
        for choice in selection.list_candidates(pool, BALANCED, context)
        if choice.gene.actions
    ]
