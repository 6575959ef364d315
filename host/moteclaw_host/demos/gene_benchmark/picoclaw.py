"""PicoClaw's published formulas for scoring, filtering and crediting genes."""

import math
from dataclasses import dataclass

from moteclaw_host.genes import seeds
from moteclaw_host.genes.selection import Preset


@dataclass
class Gene:
    signals: frozenset[str]
    category: str = "repair"
    confidence: float = 0.5
    verified_by: int = 1
    remedy: str = ""  # empty for a seed gene

    def compute_score(self, signals: frozenset[str]) -> float:
        if not (matched := len(self.signals & signals) / len(self.signals)):
            return 0
        return min(0.7 * matched + 0.3 * self.confidence + 0.1 * math.log2(self.verified_by + 1), 1)

    def record_outcome(self, success: bool) -> None:
        self.confidence += 0.1 * (1 - self.confidence) if success else -0.15 * self.confidence
        self.verified_by += success


def create_seed_pool() -> list[Gene]:
    return [
        Gene(seed.signals, seed.category, seed.confidence, 0) for seed in seeds.create_seed_genes()
    ]


def select_genes(genes: list[Gene], preset: Preset, signals: frozenset[str]) -> list[Gene]:
    """Return the top three genes. PicoClaw leaves ties unspecified; here confidence breaks them."""
    eligible = [
        gene
        for gene in genes
        if gene.confidence >= preset.min_confidence
        and gene.verified_by >= preset.min_verified_by
        and preset.category in ("", gene.category)
        and gene.compute_score(signals)
    ]
    return sorted(
        eligible, key=lambda gene: (gene.compute_score(signals), gene.confidence), reverse=True
    )[:3]
