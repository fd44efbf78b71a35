"""Bounded stores of examples to replay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from random import Random

from pydantic import Field

from strategies.base import Episode, Strategy
from strategies.example import Example
from strategies.plugin import Options
from strategies.state import savable


@savable
@dataclass
class Reservoir:
    """A uniform sample, of at most `capacity`, of everything that was ever added.

    Args:
        capacity: The most rows that it holds.
        rows: The sample so far.
        seen: How many rows have been offered to it.

    Example:
        >>> reservoir, rng = Reservoir(capacity=2), Random(0)
        >>> reservoir.add([Example((number,), (0,), ("yes",)) for number in range(10)], rng)
        >>> len(reservoir.rows), reservoir.seen
        (2, 10)
    """

    capacity: int
    rows: list[Example] = field(default_factory=list)
    seen: int = 0

    def add(self, rows: Iterable[Example], rng: Random) -> None:
        """Offer each row to the sample. Once that is full, a row may replace a random one.

        Args:
            rows: The new examples.
            rng: The strategy's `self.rng`, so that all ranks keep the same rows.
        """
        for row in rows:
            self.seen += 1
            if len(self.rows) < self.capacity:
                self.rows.append(row)
            elif (slot := rng.randrange(self.seen)) < self.capacity:
                self.rows[slot] = row

    def draw(self, count: int, rng: Random) -> list[Example]:
        """Return up to `count` rows, without replacement.

        Args:
            count: How many rows are wanted.
            rng: The strategy's `self.rng`.
        """
        return rng.sample(self.rows, min(count, len(self.rows)))


@savable
@dataclass
class ReplayMemory:
    """Upstream examples and past errors, kept apart so that neither crowds the other out.

    Args:
        upstream: A sample of the examples of old skills.
        errors: A sample of the errors of earlier updates.
        upstream_share: The share of each draw that comes from `upstream`.
    """

    upstream: Reservoir
    errors: Reservoir
    upstream_share: float

    @property
    def rows(self) -> list[Example]:
        """All of the examples that it holds."""
        return self.upstream.rows + self.errors.rows

    def drop_contradicted(self, feedback: Sequence[Example]) -> None:
        """Drop the rows whose input has other answers in newer feedback.

        Args:
            feedback: The newer examples, oldest first.
        """
        asked = {row.question for row in feedback if row.question}  # Quicker to look up than keys.
        newest = {row.key: row.answers for row in feedback}
        for reservoir in (self.upstream, self.errors):
            reservoir.rows = [
                row
                for row in reservoir.rows
                if row.question not in asked or newest.get(row.key, row.answers) == row.answers
            ]

    def draw(self, count: int, rng: Random) -> list[Example]:
        """Return up to `count` shuffled rows, `upstream_share` of them upstream.

        If one reservoir has too few, the other makes up for it.

        Args:
            count: How many rows are wanted.
            rng: The strategy's `self.rng`.
        """
        # Rounding at random keeps the share right on average, even in draws of one row.
        upstream_count = int(count * self.upstream_share + rng.random())
        rows = self.upstream.draw(max(upstream_count, count - len(self.errors.rows)), rng)
        rows += self.errors.draw(count - len(rows), rng)
        rng.shuffle(rows)
        return rows


class MemoryOptions(Options):
    """The options of every strategy with a replay memory."""

    buffer_size: int = Field(1024, ge=1)
    """The most examples that the memory holds, upstream ones and past errors together."""
    replay_size: int = Field(32, ge=1)
    """Examples drawn from the memory for each epoch, shared out among its steps."""
    upstream_share: float = Field(0.5, ge=0, le=1)
    """The upstream share of the memory, and of each draw."""
    successes: bool = False
    """Train on the queries that were answered rightly too, and keep them in the memory beside the errors."""


class MemoryStrategy(Strategy):
    """A strategy whose `self.memory` starts with upstream examples and gains each episode's errors."""

    Options = MemoryOptions
    updates = 0
    """The number of updates that have ended."""

    def start(self) -> None:
        size, share = self.options.buffer_size, self.options.upstream_share
        upstream_size = round(size * share)
        self.memory = ReplayMemory(Reservoir(upstream_size), Reservoir(size - upstream_size), share)
        self.memory.upstream.add(self.upstream, self.rng)

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        self.memory.drop_contradicted([*episode.errors, *episode.successes])
        return [*rows, *self._successes(episode)]

    def after_update(self, episode: Episode) -> None:
        self.memory.errors.add([*episode.errors, *self._successes(episode)], self.rng)
        self.updates += 1

    def _successes(self, episode: Episode) -> Sequence[Example]:
        return episode.successes if self.options.successes else ()
