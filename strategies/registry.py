"""The strategies and triggers that a config can name."""

from importlib.metadata import entry_points

from strategies.agem import AGEM
from strategies.base import Strategy
from strategies.derpp import DERpp
from strategies.dpo import DPO
from strategies.er import ER
from strategies.ewc import EWC
from strategies.few_shot import FewShot
from strategies.finetune import Finetune
from strategies.frozen import Frozen
from strategies.grace import Grace
from strategies.guarded import Guarded
from strategies.ip_optim import InnerProductOptimisation
from strategies.ip_reg import InnerProductRegularisation
from strategies.kto import KTO
from strategies.l2 import L2
from strategies.loading import find_plugin, located
from strategies.lwf import LwF
from strategies.memory import Memory
from strategies.merge import Merge
from strategies.mir import MIR
from strategies.offline import Offline
from strategies.refit import Refit
from strategies.retrain import Retrain
from strategies.triggers import Drift, ErrorRate, Errors, Every, Growth, Trigger
from strategies.unlikelihood import Unlikelihood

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
        Retrain,
        Refit,
        AGEM,
        DERpp,
        LwF,
        Merge,
        DPO,
        KTO,
        Unlikelihood,
        Memory,
        FewShot,
        Grace,
        Guarded,
    )
}
TRIGGERS: dict[str, type[Trigger]] = {part.name: part for part in (Every, Growth, Errors, ErrorRate, Drift)}


def known_strategies() -> dict[str, type[Strategy] | str]:
    """Return the parts that need no path: the built-in ones, then those of installed packages."""
    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return BUILT_IN | {name: installed[name] for name in sorted(installed) if name not in BUILT_IN}


def split(text: str) -> list[str]:
    """Return the references in a text such as `er+my_file.py:Mine`, with absolute paths."""
    return list(map(located, text.split("+")))


def find(reference: str) -> tuple[str, type[Strategy]]:
    """Return the key under `params` of the strategy that `reference` names, and its class."""
    known = BUILT_IN if reference in BUILT_IN else known_strategies()  # Listing entry points is slow.
    part = find_plugin(reference, Strategy, known)
    return reference if reference in known else part.name, part


def find_trigger(reference: str) -> tuple[str, type[Trigger]]:
    """Return the key under `params` of the trigger that `reference` names, and its class."""
    trigger = find_plugin(reference, Trigger, TRIGGERS)
    return trigger.name, trigger
