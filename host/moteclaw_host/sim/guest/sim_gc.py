"""An ESP32's `gc`, and the block of the IDF heap that its heap can grow into and TLS needs.

By default that block is only counted: an allocation that would take it raises MemoryError. With
`can_grow_heap`, it is free memory at the end of the heap, and is lost while any object is in it.
"""

import gc as _gc
from gc import *  # noqa: F403

from sim_host import board

_REMAINING_BLOCK_BYTES = 2048


def mem_free() -> int:  # type: ignore[no-redef]
    if board["can_grow_heap"]:
        return _gc.mem_free()
    return _gc.mem_free() + board["idf_block_bytes"]


def get_idf_block_bytes() -> int:
    """Return the size of the IDF heap's largest free block."""
    if board["can_grow_heap"]:
        try:
            bytearray(board["idf_block_bytes"])
        except MemoryError:
            return _REMAINING_BLOCK_BYTES
        _gc.collect()
    return board["idf_block_bytes"]
