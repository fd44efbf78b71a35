"""Which parts may be joined with `+`."""

from collections.abc import Mapping

from strategies.base import Strategy, overrides
from strategies.loading import PluginError
from strategies.registry import find, split


def with_replay(parts: Mapping[str, type[Strategy]]) -> list[str]:
    """Return the names of the parts that override `replay`."""
    return [name for name, part in parts.items() if overrides(part, "replay")]


def resolve(text: str, zero_stage: int) -> dict[str, type[Strategy]]:
    """Return the parts of `text` by name, in one order however it is spelt. Refuse a senseless mix."""
    found = [find(reference) for reference in split(text)]
    names = [name for name, _ in found]
    parts = dict(sorted(dict(found).items()))
    replaying = with_replay(parts)
    with_loss = [name for name, part in parts.items() if overrides(part, "batch_losses")]

    def without(*dropped: str) -> str:
        return "+".join(name for name in dict.fromkeys(names) if name not in dropped)

    for name, part in parts.items():
        if names.count(name) > 1:
            raise PluginError(f"'{text}' names '{name}' twice. Use '{without()}'.")
        if part.alone and len(parts) > 1:
            raise PluginError(f"'{name}' combines with no other part. Use '{name}' or '{without(name)}'.")
    for rivals, deed in ((replaying, "choose what to replay"), (with_loss, "replace the loss")):
        if len(rivals) > 1:
            first, second = rivals[:2]
            raise PluginError(
                f"'{first}' and '{second}' both {deed}. Use '{without(second)}' or '{without(first)}'."
            )
    for name, part in parts.items():
        if part.needs_replay and not replaying:
            raise PluginError(f"'{name}' needs replayed examples. Use 'er+{text}' or 'mir+{text}'.")
        if part.second_order and with_loss and with_loss != [name]:
            raise PluginError(
                f"'{name}' takes second derivatives of the likelihood, which '{with_loss[0]}' replaces. "
                f"Use '{without(name)}' or '{without(with_loss[0])}'."
            )
        if part.second_order and zero_stage == 3:
            raise PluginError(
                f"'{name}' takes second derivatives, which ZeRO stage 3 cannot: it frees each layer's "
                "weights after the first backward pass. Use cluster.zero_stage=1 or 2."
            )
    return parts
