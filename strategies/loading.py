"""Finding the class behind a plug-in's reference: a known name, `my_file.py:Mine` or an import path."""

import hashlib
import importlib.util
import inspect
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from strategies.plugin import Options, Plugin

P = TypeVar("P", bound=Plugin)

_KEPT: ContextVar[dict[Path, ModuleType] | None] = ContextVar("kept", default=None)


class PluginError(ValueError):
    """A plug-in that cannot be found, loaded or combined."""


@contextmanager
def files_read_once() -> Iterator[None]:
    """Keep each plug-in's file as it was first read, for the length of the block, even if it is edited."""
    token = _KEPT.set({})
    try:
        yield
    finally:
        _KEPT.reset(token)


def located(reference: str) -> str:
    """Return `reference` with the path of its file, if it has one, made absolute."""
    file, _, class_name = reference.strip().rpartition(":")
    return f"{Path(file).expanduser().absolute()}:{class_name}" if file.endswith(".py") else reference.strip()


def find_plugin(reference: str, base: type[P], known: Mapping[str, type[P] | str]) -> type[P]:
    """Return the subclass of `base` that `reference` names. `known` has classes, or their import paths."""
    if found := known.get(reference):
        return _load(found, base) if isinstance(found, str) else found
    if reference.endswith(".py"):
        raise PluginError(f"Name the class too, as in {reference}:My{base.__name__}.")
    if "." not in reference and ":" not in reference:
        nearest = get_close_matches(reference.lower(), known, n=1)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        raise PluginError(
            f"Unknown {base.__name__.lower()} '{reference}'.{hint} "
            f"Choose from {', '.join(known)}, or give my_file.py:My{base.__name__}."
        )
    return _load(located(reference), base)


def _load(reference: str, base: type[P]) -> type[P]:
    file, _, class_name = reference.rpartition(":")
    try:
        if file.endswith(".py"):
            part = getattr(_import_file(Path(file)), class_name)
        else:
            part = pkgutil.resolve_name(reference)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        cause = re.sub(r"module '_evolvesim_\w+'", "the file", f"{type(error).__name__}{place}: {error}")
        raise PluginError(f"Cannot load the {base.__name__.lower()} {reference}. {cause}") from error
    if inspect.isfunction(part) and hasattr(base, "from_function"):
        part = base.from_function(part)  # type: ignore[attr-defined]
    if not (isinstance(part, type) and issubclass(part, base)):
        package = base.__module__.partition(".")[0]
        raise PluginError(f"{reference} is not a subclass of {package}.{base.__name__}.")
    if not issubclass(part.Options, Options):
        raise PluginError(f"The Options of {reference} must be a subclass of strategies.Options.")
    return part


def _import_file(path: Path) -> ModuleType:
    kept = _KEPT.get()
    if kept is None:
        return _import_content(path)
    if path not in kept:
        kept[path] = _import_content(path)
    return kept[path]


def _import_content(path: Path) -> ModuleType:
    source = path.read_bytes()
    # Named after its content, so that an edited file is read again and no real module is shadowed.
    name = "_evolvesim_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))
        try:
            # Python's cached bytecode would miss an edit that kept the file's size and came within a second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
