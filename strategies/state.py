"""The classes that a strategy's or a responder's saved state may hold."""

from typing import Any, TypeVar

T = TypeVar("T", bound=type)

SAVABLE: dict[str, type] = {}
"""Each such class by its name, under which it is stored. Importing `strategies.registry` adds all."""


def savable(kind: T) -> T:
    """Register a dataclass, so that it is saved field by field. Its name is then part of the format."""
    SAVABLE[kind.__name__] = kind
    return kind


class Shared:
    """A large value that never changes. Versions in one process share it, where any other value is copied."""

    def plain(self) -> Any:
        """Return what stands for it in a file, or in another process. Its holder gets that back."""
        raise NotImplementedError
