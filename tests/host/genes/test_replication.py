"""The selection and validation of the genes that nodes exchange."""

import random

import pytest

from moteclaw import Fault
from moteclaw_host.genes import promotion, replication, selection
from moteclaw_host.genes.store import MemoryStore
from support.file_devices import HOT_RULE
from support.shared_genes import (
    BALANCED,
    NOW,
    create_gene_record,
    list_candidates,
)


def test_1000_publishers_give_bounded_prior_and_no_rule():
    pool, received_genes, record = (
        MemoryStore().read(),
        replication.PeerReports(),
        create_gene_record(),
    )
    record["evidence"]["shed.soil low"]["wins"] = 10**8
    outputs = frozenset(["east.pump", "west.pump", "hall.lamp"])
    for number in range(1000):
        received_genes.update_report(f"node{number}", record["asset_id"], record)
    assert (
        len(received_genes.merge_into_pool(pool, outputs)) == 2
        and received_genes.merge_into_pool(pool, outputs) == []
    )
    assert list_candidates(pool, "east.temp high", outputs) == []
    (choice,) = list_candidates(pool, "east.soil low", outputs)
    assert choice.gene.steps == ["Set east.pump on for 30s"] and not choice.is_proven
    assert sum(choice.posterior) == pytest.approx(2 + replication.MAX_FLEET_WEIGHT)
    # imports are not republished
    assert replication.list_shareable_genes(pool, BALANCED, NOW) == []

    gene, statuses = choice.gene, []
    for _ in range(3):
        gene = pool.record_outcome(NOW, gene, "east.soil low", "success", 60)
        changed = promotion.review_promotion(pool, BALANCED, NOW, gene, "east.soil low", HOT_RULE)
        statuses.append(changed and changed.status)
    assert statuses == [None, None, "proposed"]
    (west,) = list_candidates(pool, "west.soil low", outputs)
    pool.record_outcome(NOW, west.gene, "west.soil low", "failed", 0)
    assert pool.get_evidence(west.gene).compute_posterior(NOW, "west.soil low").mean < 0.6
    assert [it["proven"] for it in replication.list_shareable_genes(pool, BALANCED, NOW)] == [
        True,
        False,
    ]


def test_imported_gene_that_fails_first_attempt_is_not_selected_again():
    pool, received_genes, record, outputs = (
        MemoryStore().read(),
        replication.PeerReports(),
        create_gene_record(),
        frozenset(["shed.pump"]),
    )
    for number in range(9):
        received_genes.update_report(f"node{number}", record["asset_id"], record)
    (gene,) = received_genes.merge_into_pool(pool, outputs)
    pool.record_outcome(NOW, gene, "shed.soil low", "failed", 0)
    context = selection.SelectionContext(NOW, (), "generic", "shed.soil low", outputs)
    offers = [
        selection.select_genes(pool, BALANCED, context, random.Random(seed)) for seed in range(20)
    ]
    assert all(it.rejected and not it.offered for it in offers)


def test_modified_or_malformed_gene_is_rejected():
    record, rng = create_gene_record(), random.Random(1)
    with pytest.raises(Fault, match="asset id"):
        replication.PeerReports().update_report(
            "a", record["asset_id"], record | {"strategy": ["Set shed.pump on"]}
        )
    invalid_values = [
        None,
        -1,
        "x",
        [],
        [1],
        {},
        {"a": 1},
        {"a": {"wins": float("nan")}},
        True,
        1e99,
    ]
    for _ in range(300):
        pool, received_genes = MemoryStore().read(), replication.PeerReports()
        try:
            received_genes.update_report(
                "a",
                record["asset_id"],
                record | {rng.choice([*record]): rng.choice(invalid_values)},
            )
        except Fault:
            continue
        for gene in received_genes.merge_into_pool(pool, frozenset(["shed.pump"])):
            assert (gene.steps, gene.confidence, gene.verified_by) == (record["strategy"], 0.5, 0)


@pytest.mark.parametrize(
    ("step", "has_secret"),
    [
        ("Open the vent, then check the key readings", False),
        ("Log in with hunter2hunter2", True),
        ("Fetch http://admin:pw@relay/on", True),
        ("The password is tomato", True),
        ("Use sk-abcdefghijklmnopqrstuvwxyz012345", True),
    ],
)
def test_gene_steps_are_checked_for_secrets(step, has_secret):
    assert (
        replication.may_contain_secret(create_gene_record([step]), ["hunter2hunter2"]) == has_secret
    )
