"""Runs the gene engine on a node."""

lazy from moteclaw_host.node.genes.extension import Genes

__all__ = ["Genes"]
