"""What a server has met and done, within a bounded size: its traffic, corrections and versions."""

from dataclasses import dataclass, field
from typing import Any

from sim.data.logs.events import Event

MOST_MINUTES, MOST_CORRECTIONS, MOST_UPDATES = 24 * 60, 20, 1000
QUOTED_CHARACTERS = 200


@dataclass
class Counts:
    """The queries, the pieces of feedback and the errors among those, over some time."""

    queries: int = 0
    feedback: int = 0
    errors: int = 0


@dataclass(frozen=True)
class Correction:
    """The beginnings of a wrong reply, its question and its right answer."""

    time: float
    question: str
    reply: str
    answer: str | None
    """None if the right answer is to abstain."""


@dataclass
class UpdateEntry:
    """An update that released a version or was refused, or the version that the server began with."""

    version: int | None
    """None if it was refused."""
    episode: int
    """The episode with which it ended."""
    time: float
    errors: int = 0
    gate: dict[str, Any] | None = None
    refusal: str = ""
    is_stored: bool = False
    """Whether its version can still be restored."""


@dataclass
class Activity:
    """A server's totals, and its latest minutes, corrections and updates."""

    total: Counts = field(default_factory=Counts)
    minutes: dict[int, Counts] = field(default_factory=dict)
    """The minutes that had traffic, counted from 1970."""
    corrections: list[Correction] = field(default_factory=list)
    updates: list[UpdateEntry] = field(default_factory=list)
    released: int = 0
    refused: int = 0

    @property
    def versions(self) -> dict[int, UpdateEntry]:
        """The entries of the versions, by their numbers."""
        return {each.version: each for each in self.updates if each.version is not None}

    def add_event(self, event: Event) -> None:
        """Count a query or a piece of feedback. A reply's feedback counts once, however often it changes."""
        is_query, is_feedback = (event["event"] == kind for kind in ("query", "feedback"))
        if is_query or (is_feedback and not event["revises"]):
            for counts in (self.total, self.minutes.setdefault(int(event["time"] // 60), Counts())):
                counts.queries += is_query
                counts.feedback += is_feedback
                counts.errors += is_feedback and not event["correct"]
            if len(self.minutes) > MOST_MINUTES:
                del self.minutes[next(iter(self.minutes))]
        if is_feedback and not event["correct"] and (answers := event["answers"]) is not None:
            answer = answers[0][:QUOTED_CHARACTERS] if answers else None
            self.corrections.append(Correction(event["time"], event["question"], event["reply"], answer))
            del self.corrections[:-MOST_CORRECTIONS]

    def add_update(self, entry: UpdateEntry) -> None:
        """List an update. The oldest that is not stored makes room for it."""
        self.updates.append(entry)
        self.released += bool(entry.version)
        self.refused += entry.version is None
        if len(self.updates) > MOST_UPDATES:
            self.updates.remove(next((each for each in self.updates if not each.is_stored), entry))


@dataclass(frozen=True)
class Status:
    """A server as it stands."""

    activity: Activity
    live: int
    is_updating: bool
