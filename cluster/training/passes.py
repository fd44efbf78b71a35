"""Cutting a global batch into forward passes, and sharing those out among the ranks."""

from collections.abc import Sequence
from math import ceil

MOST_PADDING = 400
"""Tokens of padding in a pass, beyond which another pass is cheaper."""

Group = Sequence[int]
"""The lengths of some rows that must stay in one pass."""


def by_length(
    lengths: Sequence[int], tokens: int, most_rows: int | None = None, most_padding: int = MOST_PADDING
) -> list[list[int]]:
    """Return the indices of single rows, in padded passes as `padded` makes them."""
    return padded([[length] for length in lengths], tokens, most_rows, most_padding)


def padded(groups: Sequence[Group], tokens: int, most_rows: int | None, most_padding: int) -> list[list[int]]:
    """Return the groups' indices, in passes of like length.

    Args:
        groups: The lengths of each group's rows.
        tokens: The most tokens in a pass, with its padding. A group that is larger goes alone.
        most_rows: The most rows in a pass, if there is such a limit.
        most_padding: The most tokens of padding in a pass.
    """
    passes: list[list[int]] = []
    lengths: list[int] = []  # Of the last pass's rows.
    for index in _largest_first([max(group) for group in groups]):
        lengths += groups[index]
        size = len(lengths) * max(lengths)
        has_room = most_rows is None or len(lengths) <= most_rows
        if passes and has_room and size <= tokens and size - sum(lengths) <= most_padding:
            passes[-1].append(index)
        else:
            passes.append([index])
            lengths = list(groups[index])
    return passes


def packed(sizes: Sequence[int], tokens: int, world_size: int) -> list[list[int]]:
    """Return the indices of `sizes`, in even passes of at most `tokens`. A larger size goes alone."""
    count = world_size * ceil(sum(sizes) / max(tokens, 1) / world_size)
    passes: list[list[int]] = [[] for _ in range(min(count, len(sizes)))]
    loads = [0] * len(passes)
    for index in _largest_first(sizes):
        place = loads.index(min(loads))
        if loads[place] and loads[place] + sizes[index] > tokens:
            place = len(passes)
            passes.append([])
            loads.append(0)
        passes[place].append(index)
        loads[place] += sizes[index]
    return passes


def passes_of_rank(
    groups: Sequence[Group], tokens: int, most_padding: int | None, rank: int, world_size: int
) -> list[list[int]]:
    """Return one rank's passes, as indices of groups. `most_padding` is None if rows are packed.

    Passes communicate, so every rank gets as many, and its last may be empty.
    """
    if most_padding is None:
        passes = packed([sum(group) for group in groups], tokens, world_size)
    else:
        passes = padded(groups, tokens, ceil(sum(map(len, groups)) / world_size), most_padding)
    passes += [[] for _ in range(-len(passes) % world_size)]
    return passes[rank::world_size]


def _largest_first(sizes: Sequence[int]) -> list[int]:
    return sorted(range(len(sizes)), key=lambda index: -sizes[index])
