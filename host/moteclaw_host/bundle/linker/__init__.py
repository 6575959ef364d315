"""Links the core's source into segments that a board loads and unloads as it runs."""

from moteclaw_host.bundle.linker.layout import Layout, Retention, load_layout
from moteclaw_host.bundle.linker.pipeline import LinkedProgram, LinkedSegment, link_program

__all__ = ["Layout", "LinkedProgram", "LinkedSegment", "Retention", "link_program", "load_layout"]
