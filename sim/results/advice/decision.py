"""A decision in words."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sim.core.wording import counted, figure
from sim.results.display import Display
from sim.results.gaps import Gap

GAINED, LOST, COST, SURE = "What was gained", "What was lost", "What it cost", "How sure"
DO_NOT_UPDATE = "Do not update."


@dataclass(frozen=True)
class Step:
    """Something to try next, and the command that does it, if there is one."""

    text: str
    command: str = ""


@dataclass(frozen=True)
class Decision:
    """Whether and how to update, why, and what to try next."""

    headline: str
    summary: list[str]
    """The sentences that follow the headline."""
    reasons: dict[str, list[str]] = field(default_factory=dict)
    """Further sentences, by heading."""
    steps: list[Step] = field(default_factory=list)
    table: Display | None = None
    """The figures that it rests on."""
    row: str | None = None
    """The row that the reasons are about."""


def sections(sentences: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Return the sentences by heading, without the headings that have none."""
    return {heading: own for heading, each in sentences.items() if (own := list(each))}


def command(*words: object) -> str:
    """Return a command of evolvesim, in which users' text stays text."""
    return shlex.join(["evolvesim", *map(str, words)])


def in_points(gap: Gap) -> str:
    """Return a gap with its interval, as in `+4.0 ± 1.5 points`."""
    margin = figure(gap.margin, "")
    return figure(gap.points, signed=True) + f" ± {margin}" * bool(margin) + " points"


def horizon(queries: int) -> str:
    """Return the limit of a budget that held over a stream of so many queries."""
    stream = counted(queries, "query", "queries")
    return f"The budget held for a stream of {stream}. Forgetting builds up, so it may not hold for more."
