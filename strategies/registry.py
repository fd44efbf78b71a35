"""From the text `er+my_file.py:Mine` to the classes of strategies and triggers."""

import hashlib
import importlib.util
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from strategies.agem import AGEM
from strategies.base import Options, Strategy
from strategies.derpp import DERpp
from strategies.er import ER
from strategies.ewc import EWC
from strategies.finetune import Finetune
from strategies.frozen import Frozen
from strategies.guarded import Guarded
from strategies.ip_optim import InnerProductOptimisation
from strategies.ip_reg import InnerProductRegularisation
from strategies.l2 import L2
from strategies.mir import MIR
from strategies.offline import Offline
from strategies.triggers import Drift, ErrorRate, Errors, Every, Trigger

ENTRY_POINT_GROUP = "evolvesim.strategies"
BUILT_IN: dict[str, type[Strategy]] = {
    part.name: part
    for part in (
        Frozen,
        Finetune,
        L2,
        EWC,
        ER,
        MIR,
        InnerProductRegularisation,
        InnerProductOptimisation,
        Offline,
        AGEM,
        DERpp,
        Guarded,
    )
}
TRIGGERS: dict[str, type[Trigger]] = {part.name: part for part in (Every, Errors, ErrorRate, Drift)}
Part = TypeVar("Part", Strategy, Trigger)
_KEPT: ContextVar[dict[Path, ModuleType] | None] = ContextVar("kept", default=None)


class StrategyError(ValueError):
    """A strategy or trigger that cannot be found, loaded or combined."""


@contextmanager
def files_read_once() -> Iterator[None]:
    """A block in which a strategy's file stays as it was first read, however it is edited meanwhile."""
    token = _KEPT.set({})
    try:
        yield
    finally:
        _KEPT.reset(token)


def known_names() -> list[str]:
    """The parts that need no path: the built-in ones, then those of installed packages."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def split(text: str) -> list[str]:
    """The references in `text`, with the path of each file made absolute."""
    references = []
    for reference in map(str.strip, text.split("+")):
        file, _, class_name = reference.rpartition(":")
        in_file = file.endswith(".py")
        references.append(f"{Path(file).expanduser().absolute()}:{class_name}" if in_file else reference)
    return references


def find(reference: str) -> tuple[str, type[Strategy]]:
    """The class that `reference` stands for, and its key under `params`."""
    if reference in BUILT_IN:
        return reference, BUILT_IN[reference]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if reference in installed.names:
        return reference, _load(installed[reference].value, Strategy)
    return _find_own(reference, Strategy, known_names())


def find_trigger(reference: str) -> tuple[str, type[Trigger]]:
    if reference in TRIGGERS:
        return reference, TRIGGERS[reference]
    return _find_own(reference, Trigger, list(TRIGGERS))


def _find_own(reference: str, base: type[Part], known: list[str]) -> tuple[str, type[Part]]:
    if reference.endswith(".py"):
        raise StrategyError(f"Name the class too, as in {reference}:My{base.__name__}.")
    if "." not in reference and ":" not in reference:
        nearest = get_close_matches(reference.lower(), known, n=1)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        raise StrategyError(
            f"Unknown {base.__name__.lower()} '{reference}'.{hint} "
            f"Choose from {', '.join(known)}, or give my_file.py:My{base.__name__}."
        )
    part = _load(reference, base)
    # An inherited name would share its options with the parent's.
    return vars(part).get("name") or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", part.__name__).lower(), part


def _load(reference: str, base: type[Part]) -> type[Part]:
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
        raise StrategyError(f"Cannot load the {base.__name__.lower()} {reference}. {cause}") from error
    if not (isinstance(part, type) and issubclass(part, base)):
        raise StrategyError(f"{reference} is not a subclass of strategies.{base.__name__}.")
    if not issubclass(part.Options, Options):
        raise StrategyError(f"The Options of {reference} must be a subclass of strategies.Options.")
    return part


def _import_file(path: Path) -> ModuleType:
    kept = _KEPT.get()
    if kept is None:
        return _import_content(path)
    if path not in kept:
        kept[path] = _import_content(path)
    return kept[path]


def _import_content(path: Path) -> ModuleType:
    # Named after its content, so that an edited file is read again and no real module is shadowed.
    name = "_evolvesim_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
