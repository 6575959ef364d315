"""A proxy for a frozen module, which loads its shim at first use."""

import gc
import sys

import sim_host
import vfs

_FROZEN_MODULE_BYTES = 256  # less than any of the real ones takes of the heap
reserved_blocks: "tuple[object] | None" = None  # a linked list that limits the heap


class Module:
    def __init__(self, name: str) -> None:
        self.name = "sim_" + name

    def __getattr__(self, name: str) -> object:
        global reserved_blocks
        if self.name not in sys.modules:
            gc.collect()
            free = gc.mem_free() - _FROZEN_MODULE_BYTES
            vfs.mount(vfs.VfsPosix(sim_host.board["directory"]), "/sim")
            sys.path.insert(0, "/sim")
            try:
                __import__(self.name)
            finally:
                sys.path.pop(0)
                vfs.umount("/sim")
            gc.collect()
            for _ in range((free - gc.mem_free()) // 32):
                reserved_blocks = reserved_blocks and reserved_blocks[0]  # type: ignore[assignment]
        return getattr(sys.modules[self.name], name)
