"""Importing the large libraries, which is most of a run's start-up."""

import gc
from importlib import import_module


def import_at_once(module: str) -> None:
    """Without the garbage collector, which would search their many objects again and again in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        import_module(module)
    finally:
        if was_on:
            gc.enable()
