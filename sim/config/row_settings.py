"""The settings that one strategy, or one row of a comparison, has for itself."""

import re
from collections.abc import Mapping
from typing import Self

from sim.config.layers import Tree, flatten, merge, nest, suggestion
from sim.config.schema import METHOD_SECTIONS, TRAINED_WEIGHTS, CompareConfig, Config
from sim.config.validation import validate
from sim.core.errors import InputError
from strategies.registry import BUILT_IN, known_strategies, split

LOGGED = "logged"
"""The row of a comparison that stands for the log's own replies. It has no runs."""
ROW_KEYS = (*METHOD_SECTIONS, *(f"model.{key}" for key in TRAINED_WEIGHTS))
"""The keys and sections in which rows may differ."""
HOW_TO_TAG = (
    "A tag gets its settings as in compare.settings.@{0}.update.lr=1e-4, or .params.PART.OPTION=VALUE."
)
Key = tuple[tuple[str, ...], str]
"""A row's parts, in one order however they are spelt, and its tag."""


def parse_label(label: str) -> tuple[str, str]:
    """Return a row's strategy and its tag, either of which may be empty."""
    tagged = re.fullmatch(r"(.*)@([\w.=-]+)", label.strip())
    return (tagged[1], tagged[2]) if tagged else (label, "")


def row_key(label: str) -> Key:
    """Return what all spellings of a row's label have in common."""
    strategy, tag = parse_label(label)
    parts = tuple(sorted(split(strategy))) if strategy else ()
    return parts, tag


class RowSettings:
    """One table of the settings that `by_strategy` and `compare.settings` give to strategies and tags.

    Args:
        by_strategy: The entries that apply wherever a strategy runs.
        compared: The entries of `compare.settings`, which win over those.

    Example:
        >>> settings = RowSettings({"l2+er": {"update.lr": 0.1}}, {"@long": {"update.epochs": 9}})
        >>> settings.for_row("er+l2@long")
        {'update': {'lr': 0.1, 'epochs': 9}}
    """

    def __init__(self, by_strategy: Mapping[str, Tree], compared: Mapping[str, Tree] | None = None) -> None:
        self.entries: dict[Key, Tree] = {}
        for label, entry in by_strategy.items():
            self._add("by_strategy", label, nest(entry))
        for label, entry in (compared or {}).items():
            self._add("compare.settings", label, nest(entry))

    @classmethod
    def of(cls, config: Config) -> Self:
        """Return the settings of all rows of a comparison."""
        return cls(config.by_strategy, config.compare.settings)

    def for_row(self, label: str) -> Tree:
        """Return the entry of a row's strategy, under what its tag sets."""
        parts, _ = row_key(label)
        return merge(self.entries.get((parts, ""), {}), self.for_tag(label))

    def for_tag(self, label: str) -> Tree:
        """Return the entry of a row's tag, under that of its whole label. Without a tag, it is empty."""
        parts, tag = row_key(label)
        if not tag:
            return {}
        return merge(self.entries.get(((), tag), {}), self.entries.get((parts, tag), {}))

    def _add(self, section: str, label: str, entry: Tree) -> None:
        for key in flatten(entry):
            if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in ROW_KEYS):
                raise InputError(
                    f"{section} gives '{label}' its own '{key}'. Rows may differ only under "
                    f"{', '.join(ROW_KEYS)}, so that they share one model, stream and test."
                )
        self.entries[row_key(label)] = merge(self.entries.get(row_key(label), {}), entry)


def with_own_settings(config: Config) -> Config:
    """Return `config` with its strategy's entry of `by_strategy` moved into the keys that it sets."""
    return _applied(config, RowSettings(config.by_strategy).for_row(config.strategy))


def config_of_row(shared: Config, label: str) -> Config:
    """Return the config of one row's runs, which has no `compare` section of its own.

    Args:
        shared: The comparison's config.
        label: The row, as `STRATEGY` or `STRATEGY@TAG`.
    """
    settings = RowSettings.of(shared)
    strategy, tag = parse_label(label)
    if tag and settings.entries.keys().isdisjoint([((), tag), row_key(label)]):
        raise InputError(f"compare.settings has no entry for '{label}' or '@{tag}'. {HOW_TO_TAG.format(tag)}")
    config = shared.model_copy(update={"strategy": strategy, "compare": CompareConfig()})
    return _applied(config, settings.for_row(label))


def _applied(config: Config, settings: Tree) -> Config:
    """Return `config` with `settings` written out, and without its strategy's entry of `by_strategy`."""
    others = {}
    for label, entry in config.by_strategy.items():
        _check_label(label)
        if row_key(label) != row_key(config.strategy):
            others[label] = entry
    return validate(Config, merge(config.model_dump(), settings) | {"by_strategy": others})


def _check_label(label: str) -> None:
    """Refuse an entry of `by_strategy` that no strategy could match. A user's class is not loaded."""
    parts, tag = row_key(label)
    if tag:
        raise InputError(f"by_strategy has the tag @{tag}. A tag's settings belong in compare.settings.")
    for part in parts:
        if part not in BUILT_IN and not re.search("[.:]", part) and part not in known_strategies():
            hint = suggestion(part, list(BUILT_IN))
            raise InputError(f"by_strategy has an entry for '{part}', which is no strategy.{hint}")
