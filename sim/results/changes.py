"""Whether saved results belong to the command that wants to go on from them."""

from collections.abc import Mapping, Sequence
from typing import Any

from sim.config.layers import flatten
from sim.config.schema import ROLES, Config

PATHS = ("model.name", "stream.log", "data.dir", *(f"data.{role}" for role in ROLES))
"""Files may move, as a Ray job's do. Their fingerprints show whether they are still the same."""
FINGERPRINTS = {"model": "the model", "data": "the data", "code": "your own code or Fisher file"}


def changed_settings(saved: Mapping[str, Any], config: Config, ignored: Sequence[str]) -> str:
    """How `config` differs from a saved one outside the `ignored` keys and sections, if it does."""
    old, new = flatten(saved), flatten(config.model_dump(mode="json"))
    return "; ".join(
        f"{key} was {old[key]!r}, and is now {value!r}"
        for key, value in new.items()
        if old.get(key, value) != value and not {key, key.partition(".")[0]} & set(ignored)
    )


def changed_inputs(saved: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Which fingerprints differ, if any do."""
    return "; ".join(
        f"{name} has changed" for key, name in FINGERPRINTS.items() if saved.get(key) != now.get(key)
    )
