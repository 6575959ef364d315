"""Links small programs with the real loader."""

import textwrap

from moteclaw_host.bundle import image
from moteclaw_host.bundle.linker import Layout, link_program

RESIDENT_MODULES = [
    "",
    "runtime",
    "runtime.micro",
    "runtime.compression_micro",
    "agent.tool",
]
REAL_PATHS = ("loader.py", "moteclaw/runtime/compression_micro.py")
STUB_SOURCES = {
    "moteclaw/__init__.py": "from moteclaw.errors import Fault",
    "moteclaw/errors.py": "class Fault(Exception): pass",
    "moteclaw/agent/tool.py": "class Tool: pass",
    "moteclaw/runtime/__init__.py": (
        "from moteclaw.runtime import micro as system\nfrom moteclaw.runtime.micro import partial"
    ),
    "moteclaw/runtime/micro.py": textwrap.dedent("""
        from gc import collect, mem_free
        code_cache, stage_cache, free_heap_bytes, has_spare_heap = {}, {}, 0, False
        def partial(function, *arguments): raise AssertionError("expected a Thunk")
        def collect_garbage():
            global has_spare_heap
            has_spare_heap = mem_free() > 100_000
    """),
}


def link_modules(main, modules, **layout_fields):
    """Link `main` with `modules`, which has sources by their names in the package."""
    sources = STUB_SOURCES | {path: image.find_sources()[path].read_text() for path in REAL_PATHS}
    sources["main.py"] = textwrap.dedent(main)
    sources |= {f"moteclaw/{name}.py": textwrap.dedent(text) for name, text in modules.items()}
    resident = [*RESIDENT_MODULES, "errors", *layout_fields.pop("resident", ())]
    return link_program(sources, Layout(resident=resident, public=[":Fault"], **layout_fields))
