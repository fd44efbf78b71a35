"""Importing the large libraries and reading data, which are most of a run's start-up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

MANY_OBJECTS = 50_000
"""With fewer new objects than this, a search takes only milliseconds."""


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, in a block whose many objects it would search in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            # Counting the frozen objects walks through them all, so it comes second.
            if gc.get_count()[0] > MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()  # These two make the new objects old without a search.
                gc.unfreeze()
            gc.enable()


@without_collection()
def import_at_once(module: str) -> ModuleType:
    """Import `module` without the garbage collector."""
    return import_module(module)
