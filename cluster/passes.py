"""Cutting a global batch into forward passes, and dealing those to the ranks."""

from collections.abc import Sequence
from math import ceil


def by_length(lengths: Sequence[int], tokens: int, most_rows: int | None = None) -> list[list[int]]:
    """Indices in groups of like length, each within `tokens` once padded. A longer row goes alone."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        last = groups[-1] if groups else []
        if last and len(last) != most_rows and (len(last) + 1) * lengths[last[0]] <= tokens:
            last.append(index)
        else:
            groups.append([index])
    return groups


def deal(lengths: Sequence[int], tokens: int, rank: int, world_size: int) -> list[list[int]]:
    """One rank's groups. Every rank gets as many, since passes communicate; so the last may be empty."""
    groups = by_length(lengths, tokens, most_rows=ceil(len(lengths) / world_size))
    groups += [[] for _ in range(-len(groups) % world_size)]
    return groups[rank::world_size]
