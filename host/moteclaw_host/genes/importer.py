"""Imports genes from a file. Their confidence is only a prior, with a few incidents' weight."""

from pathlib import Path

from moteclaw import Fault
from moteclaw_host.genes import records, store
from moteclaw_host.genes.outcomes import MIN_GENE_TIMEOUT_S
from moteclaw_host.genes.pool import MAX_GENES, GenePool
from moteclaw_host.genes.records import Gene

# Asset id prefixes of PicoClaw's seed genes, which moteclaw's seeds replace.
_PICOCLAW_SEED_ID_PREFIXES = (
    "sha256-4f4af40e331c12d3", "sha256-2035efdf8b2adcc4", "sha256-37106baa4dc66ac5",
    "sha256-3f58b60a75f0e0d3", "sha256-5f6d8c2a71ef818d", "sha256-5a35f7e02db127a6",
)  # fmt: skip


def read_gene_file(path: Path) -> list[Gene]:
    """Read a genes.json, its directory, or `gene export` output from moteclaw or PicoClaw."""
    path = path / "genes.json" if path.is_dir() else path
    if not (genes := store.read_genes(path)):
        raise Fault(f"There are no genes in {path}.")
    return list(map(validate_gene, genes))


def import_genes(pool: GenePool, genes: list[Gene]) -> int:
    """Add `genes` to `pool`, and return the number of new ones.

    Call it inside `FileStore.edit`, so that the Fault for a full pool changes nothing.
    """
    is_seed = [
        it.id in pool.genes and it.record["asset_id"].startswith(_PICOCLAW_SEED_ID_PREFIXES)
        for it in genes
    ]
    genes = [gene for gene, skipped in zip(genes, is_seed, strict=True) if not skipped]
    fingerprints = {gene.fingerprint for gene in (*genes, *pool.genes.values())}
    if len(fingerprints) > MAX_GENES:
        raise Fault(f"That would make {len(fingerprints)} genes, and a pool holds {MAX_GENES}.")
    return sum(map(pool.add_gene, genes))


def validate_gene(gene: Gene) -> Gene:
    """Return `gene` with its constraints and asset id completed. Raise Fault if it is invalid."""
    record, name = gene.record, gene.id[:64]
    if gene.category not in records.CATEGORIES or not gene.signals or gene.id != name:
        raise Fault(
            f"The gene {name} needs an id of up to 64 characters, a signal in signals_match, "
            f"and a category: {', '.join(records.CATEGORIES)}."
        )
    try:
        records.validate_strategy_size(gene.steps)
    except Fault as fault:
        raise Fault(f"The gene {name} cannot be used. {fault}") from None
    if record["asset_id"].startswith(_PICOCLAW_SEED_ID_PREFIXES):
        return gene
    if not gene.has_constraints:  # PicoClaw exports no constraints, so its id cannot be checked
        default_constraints = {"max_retries": 3, "timeout_seconds": MIN_GENE_TIMEOUT_S}
        return gene.replace_fields(constraints=record["constraints"] | default_constraints)
    if record["asset_id"] and record["asset_id"] != records.compute_gene_asset_id(record):
        raise Fault(
            f"The gene {name} does not match its asset_id, so it has been changed. "
            "If you meant that, delete its asset_id."
        )
    return gene.replace_fields()
