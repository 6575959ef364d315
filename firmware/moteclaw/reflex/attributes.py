"""Sets attributes without spending memory on their default values."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    Target = TypeVar("Target")


def skip_unchanged(target: "Target") -> "Target":
    """Return a proxy of `target` that ignores the assignment of an attribute's current value.

    An attribute that keeps its class's default takes no memory in the instance.
    """
    return _ChangeWriter(target)  # type: ignore[return-value]


class _ChangeWriter:
    target: object

    def __init__(self, target: object) -> None:
        object.__setattr__(self, "target", target)

    def __setattr__(self, name: str, value: object) -> None:
        if getattr(self.target, name) != value:
            setattr(self.target, name, value)
