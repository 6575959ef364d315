"""Formats the pool for `moteclaw gene` and /genes."""

from collections import Counter

from moteclaw.codec.text import truncate_text
from moteclaw_host.common.durations import format_duration
from moteclaw_host.common.formatting import format_table
from moteclaw_host.genes import messages, records
from moteclaw_host.genes.pool import GenePool
from moteclaw_host.genes.records import Gene, Json
from moteclaw_host.genes.selection import Preset

_PHASE_DESCRIPTIONS = {
    "waiting": "waiting for the model",
    "working": "the model's turn is running",
    "watching": "the response is being measured",
    "judged": "nothing more will be tried",
}
_MAX_CAPSULES_SHOWN = 8


def get_gene_status(pool: GenePool, preset: Preset, gene: Gene, now: float) -> str:
    evidence = pool.get_evidence(gene)
    promotions = (entry for entry in pool.promotions if entry.fingerprint == gene.fingerprint)
    if evidence.is_retired:
        return "retired"
    if any(entry.status == "installed" for entry in promotions):
        return "rule"
    is_proven = any(
        preset.is_proven(evidence, now, anomaly) for anomaly in evidence.stats_by_anomaly
    )
    return "proven" if is_proven else "unproven"


def format_gene_table(pool: GenePool, preset: Preset, now: float) -> str:
    rows = [["ID", "CATEGORY", "SCENARIO", "CONFIDENCE", "VERIFIED", "STANDING"]]
    for gene in pool.genes.values():
        evidence = pool.get_evidence(gene)
        columns = f"{evidence.compute_posterior(now).mean:.0%}", str(evidence.success_count)
        rows.append(
            [
                gene.id,
                gene.category,
                gene.scenario,
                *columns,
                get_gene_status(pool, preset, gene, now),
            ]
        )
    return format_table(rows)


def compute_pool_statistics(
    pool: GenePool, preset: Preset, capsules: list[Json], now: float
) -> Json:
    status_counts = Counter(
        get_gene_status(pool, preset, gene, now) for gene in pool.genes.values()
    )
    return {
        "genes": len(pool.genes),
        "proven": status_counts["proven"] + status_counts["rule"],
        "retired": status_counts["retired"],
        "rules": sum(entry.status == "installed" for entry in pool.promotions),
        "capsules": len(capsules),
        "measured": sum(
            bool(_get_capsule_metrics(capsule).get("measured")) for capsule in capsules
        ),
        "drift": preset.exploration,
        "min_confidence": preset.min_confidence,
        "min_verified_by": preset.min_verified_by,
    }


def format_pool_status(pool: GenePool, now: float) -> str:
    """Describe the open incidents and the rule proposals."""
    lines = [
        f"Incident: {entry.anomaly} "
        f"for {format_duration(now - entry.opened_at, approximate=True)}; "
        f"{_PHASE_DESCRIPTIONS[entry.phase]}. Signals: {', '.join(entry.signals)}."
        for entry in pool.incidents
    ]
    lines += [messages.format_promotion(pool, entry, now) for entry in pool.promotions]
    return "\n".join(lines) or "No incident is open, and no rule has been proposed."


def format_gene_details(
    pool: GenePool, preset: Preset, gene: Gene, capsules: list[Json], now: float
) -> str:
    evidence = pool.get_evidence(gene)
    children = [other.id for other in pool.genes.values() if other.parent == gene.id]
    fields = {
        "Standing": get_gene_status(pool, preset, gene, now),
        "Kind": f"{gene.category}, {gene.scenario}",
        "Signals": ", ".join(sorted(gene.signals)),
        "Limits": f"{gene.max_retries} retries" + f", {gene.timeout_s:g} s" * bool(gene.timeout_s),
        "Forbids": ", ".join(gene.forbids),
        "Parent": gene.parent,
        "Variations": ", ".join(children),
        "Asset id": records.compute_gene_asset_id(gene.record),
    }
    lines = [gene.id, format_table([[name, value] for name, value in fields.items() if value]), ""]
    lines += [f"{step_number}. {step}" for step_number, step in enumerate(gene.steps, 1)] + [""]
    for anomaly, stats in evidence.stats_by_anomaly.items():
        posterior = evidence.compute_posterior(now, anomaly)
        lines.append(
            f"For {anomaly}: worked in {stats.success_count} of {stats.incident_count} "
            "measured incidents"
            + f", in about {format_duration(stats.recovery_s, approximate=True)}"
            * bool(stats.success_count)
            + f". Confidence {posterior.mean:.0%}, on the weight of {sum(posterior):.1f} incidents."
        )
    lines += [] if evidence.stats_by_anomaly else ["No outcome of it has been measured here."]
    for family, (wins, losses, _) in evidence.fleet_stats.items():
        lines.append(f"For {family}, other nodes add {wins:.1f} for and {losses:.1f} against.")
    prior, (reported_wins, reported_losses) = evidence.prior, evidence.reports
    lines.append(f"It began at {prior.mean:.0%}, on the weight of {sum(prior):g}.")
    if reported_wins or reported_losses:
        lines.append(
            f"The model's reports add {reported_wins:.1f} for and {reported_losses:.1f} against."
        )
    lines.append(
        f"Proof takes {preset.min_confidence:.0%} and {max(preset.min_verified_by, 1)} "
        "measured successes."
    )
    promotions = [entry for entry in pool.promotions if entry.fingerprint == gene.fingerprint]
    lines += [messages.format_promotion(pool, entry, now) for entry in promotions]
    if latest := [entry for entry in capsules if entry.get("gene_id") == gene.id][
        -_MAX_CAPSULES_SHOWN:
    ]:
        lines += ["", format_table([_format_capsule_row(capsule) for capsule in latest])]
    return "\n".join(lines)


def _format_capsule_row(capsule: Json) -> list[str]:
    metrics, outcome = _get_capsule_metrics(capsule), capsule.get("outcome")
    status = outcome.get("status") if isinstance(outcome, dict) else ""
    source = f"measured, by {metrics.get('by')}" if metrics.get("measured") else "not measured"
    created_at = str(capsule.get("created_at"))[:16].replace("T", " ")
    return [
        created_at,
        str(status),
        source,
        truncate_text(" ".join(str(capsule.get("summary")).split()), 90),
    ]


def _get_capsule_metrics(capsule: Json) -> Json:
    outcome = capsule.get("outcome")
    metrics = outcome.get("metrics") if isinstance(outcome, dict) else None
    return metrics if isinstance(metrics, dict) else {}
