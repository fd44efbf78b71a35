"""Importing the large libraries, which is most of a run's start-up."""

import gc
from importlib import import_module


def import_at_once(module: str) -> None:
    """Import `module` without the garbage collector, which would search its many objects in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        import_module(module)
    finally:
        if was_on:
            gc.enable()
