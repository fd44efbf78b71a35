"""How much memory a device has, and noticing that it has run out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from cluster.errors import MemoryFullError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(on_gpu: bool) -> int:
    """Return the bytes of this process's GPU, or of its machine or container."""
    if on_gpu:
        return torch.cuda.get_device_properties(0).total_memory
    with suppress(OSError, ValueError):  # It says "max" if there is no limit.
        return min(int(CONTAINER_LIMIT.read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total


@contextmanager
def noticing_full_memory() -> Iterator[None]:
    """Turn each library's way of saying that an allocation failed into a `MemoryFullError`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
        if on_gpu or isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise MemoryFullError(f"the {'GPU' if on_gpu else 'machine'} ran out of memory") from error
        raise
