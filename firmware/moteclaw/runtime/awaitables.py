"""Support for callbacks that may be sync or async."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


async def maybe_await(result: "Any") -> "Any":
    """Return `result`, awaiting it first if it is awaitable."""
    return await result if hasattr(result, "__await__") or hasattr(result, "__next__") else result
