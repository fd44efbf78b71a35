"""The Python code that comes with a model, on its way to other nodes."""

import importlib
import inspect
from pathlib import Path
from typing import Any

from filelock import FileLock
from transformers import dynamic_module_utils

PACKAGE = "transformers_modules"


class RemoteCode:
    """The source of these objects' classes, if it came with a model. Unpickling it makes them importable.

    It must be pickled before the objects.
    """

    def __init__(self, *objects: Any) -> None:
        classes = [kind for kind in map(type, objects) if kind.__module__.startswith(f"{PACKAGE}.")]
        self.sources = {
            kind.__module__.rpartition(".")[0]: {
                file.name: file.read_bytes() for file in Path(inspect.getfile(kind)).parent.glob("*.py")
            }
            for kind in classes
        }
        """Each package's files, by name."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.sources = state["sources"]
        for package, files in self.sources.items():
            inner = Path(*package.split("."))
            dynamic_module_utils.create_dynamic_module(inner)
            folder = Path(dynamic_module_utils.HF_MODULES_CACHE, inner)
            with FileLock(folder / ".lock"):
                for name, source in files.items():
                    if not (folder / name).exists():
                        (folder / name).write_bytes(source)
            importlib.invalidate_caches()
