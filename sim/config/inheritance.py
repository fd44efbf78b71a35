"""Merging a config's layers, so that a base's data never stands in for the user's own."""

from collections.abc import Sequence
from typing import Any

from sim.config.data import is_source_list
from sim.config.layers import Layer, Tree, flatten, merge
from sim.config.schema import DEMO_MODEL

TEST_LISTS = {"upstream": "upstream_test", "evolving": "evolving_test"}
NO_CORPUS = {"data": {"corpus": "none"}}


def combine(layers: Sequence[Layer]) -> Tree:
    """Return the settings of `layers`, of which the later win."""
    by_user: Tree = {}
    for layer in layers:
        if not layer.built_in:
            by_user = merge(by_user, layer.settings)
    has_model = _value(by_user, "model.name") not in (None, DEMO_MODEL)
    has_data = any(
        value for key, value in flatten(by_user).items() if key == "stream.log" or is_source_list(key)
    )
    leaves_demo = has_model and not any(map(_asks_for_generated_data, layers))
    tree: Tree = {}
    for layer in layers:
        if leaves_demo and layer.built_in == "demo":  # Its limits and learning rate suit no other model.
            continue
        tree = _without_overruled(tree, layer.settings)
        tree = _without_displaced(tree, layer.settings)
        tree = merge(tree, layer.settings)
        has_demo_data = leaves_demo and _value(tree, "data.corpus") == "generated"
        if has_demo_data or (layer.built_in and has_model and has_data):
            tree = merge(tree, NO_CORPUS)
    return tree


def _asks_for_generated_data(layer: Layer) -> bool:
    # A config of the demo's model, such as a saved one, asks for its data for that model alone.
    is_of_demo = _value(layer.settings, "model.name") == DEMO_MODEL
    return _value(layer.settings, "data.corpus") == "generated" and not is_of_demo


def _without_overruled(under: Tree, over: Tree) -> Tree:
    """Return `under` without those keys of `by_strategy` that `over` sets for all strategies."""
    entries = under.get("by_strategy")
    if not (isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())):
        return under
    given = flatten(over)
    kept = {
        label: {key: value for key, value in flatten(entry).items() if key not in given}
        for label, entry in entries.items()
    }
    return under | {"by_strategy": {label: entry for label, entry in kept.items() if entry}}


def _without_displaced(under: Tree, over: Tree) -> Tree:
    """Return `under` with the default data switched off that the new lists in `over` make unfit."""
    for role, test_role in TEST_LISTS.items():
        if _value(over, f"data.{role}") and not _value(under, f"data.{role}"):
            if not _value(under, f"data.{test_role}"):
                under = merge(under, {"data": {test_role: []}})
            if role == "upstream":
                under = merge(under, NO_CORPUS)
    return under


def _value(tree: Tree, key: str) -> Any:
    section, _, name = key.partition(".")
    return tree[section].get(name) if isinstance(tree.get(section), dict) else None
