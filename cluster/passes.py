"""Cutting a global batch into forward passes, and dealing those to the ranks."""

from collections.abc import Sequence
from math import ceil

MOST_PADDING = 400
"""Tokens of padding in a pass, beyond which another pass is cheaper."""


def by_length(
    lengths: Sequence[int], tokens: int, most_rows: int | None = None, most_padding: int = MOST_PADDING
) -> list[list[int]]:
    """Return indices in groups of like length, each within `tokens` once padded. A longer row goes alone."""
    groups: list[list[int]] = []
    padding = 0
    for index in _longest_first(lengths):
        last = groups[-1] if groups else []
        width = lengths[last[0]] if last else 0
        padding += width - lengths[index]
        if last and len(last) != most_rows and (len(last) + 1) * width <= tokens and padding <= most_padding:
            last.append(index)
        else:
            groups.append([index])
            padding = 0
    return groups


def packed(lengths: Sequence[int], tokens: int, world_size: int) -> list[list[int]]:
    """Return indices in groups of about equal tokens, and at most `tokens` unless a row is longer."""
    count = world_size * ceil(sum(lengths) / max(tokens, 1) / world_size)
    groups: list[list[int]] = [[] for _ in range(min(count, len(lengths)))]
    loads = [0] * len(groups)
    for index in _longest_first(lengths):
        place = loads.index(min(loads))
        if loads[place] and loads[place] + lengths[index] > tokens:
            place = len(groups)
            groups.append([])
            loads.append(0)
        groups[place].append(index)
        loads[place] += lengths[index]
    return groups


def deal(
    lengths: Sequence[int], tokens: int, most_padding: int | None, rank: int, world_size: int
) -> list[list[int]]:
    """Return one rank's groups of indices. `most_padding` is None if rows are packed.

    Passes communicate, so every rank gets as many groups, and the last may be empty.
    """
    if most_padding is not None:
        groups = by_length(lengths, tokens, ceil(len(lengths) / world_size), most_padding)
    else:
        groups = packed(lengths, tokens, world_size)
    groups += [[] for _ in range(-len(groups) % world_size)]
    return groups[rank::world_size]


def _longest_first(lengths: Sequence[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lambda index: -lengths[index])
