"""Which parts may be joined with `+`."""

from collections.abc import Mapping

from strategies.base import Strategy
from strategies.registry import StrategyError, find, split


def with_replay(parts: Mapping[str, type[Strategy]]) -> list[str]:
    return [name for name, part in parts.items() if part.replay is not Strategy.replay]


def with_policy(parts: Mapping[str, type[Strategy]]) -> list[str]:
    return [name for name, part in parts.items() if part.policy is not Strategy.policy]


def resolve(text: str, zero_stage: int) -> dict[str, type[Strategy]]:
    """The parts of `text` by name, in one order however it is spelt. Refuses a senseless combination."""
    found = [find(reference) for reference in split(text)]
    names = [name for name, _ in found]
    parts = dict(sorted(dict(found).items()))
    replaying = with_replay(parts)

    def without(*dropped: str) -> str:
        return "+".join(name for name in dict.fromkeys(names) if name not in dropped)

    for name, part in parts.items():
        if names.count(name) > 1:
            raise StrategyError(f"'{text}' names '{name}' twice. Use '{without()}'.")
        if part.alone and len(parts) > 1:
            raise StrategyError(f"'{name}' combines with no other part. Use '{name}' or '{without(name)}'.")
    for job, rivals in (("choose what to replay", replaying), ("set a serving policy", with_policy(parts))):
        if len(rivals) > 1:
            first, second = rivals[:2]
            raise StrategyError(
                f"'{first}' and '{second}' both {job}. Use '{without(second)}' or '{without(first)}'."
            )
    for name, part in parts.items():
        if part.needs_replay and not replaying:
            raise StrategyError(f"'{name}' needs replayed examples. Use 'er+{text}' or 'mir+{text}'.")
        if part.second_order and zero_stage == 3:
            raise StrategyError(
                f"'{name}' takes second derivatives, which ZeRO stage 3 cannot: it frees each layer's "
                "weights after the first backward pass. Use cluster.zero_stage=1 or 2."
            )
    return parts
