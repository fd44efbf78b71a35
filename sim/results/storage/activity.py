"""What a server has met and done, within a bounded size: its traffic, corrections and versions."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sim.data.logs.events import Event
from strategies.feedback import Feedback, interpret

MOST_MINUTES, MOST_CORRECTIONS, MOST_UPDATES = 24 * 60, 20, 1000
QUOTED_CHARACTERS = 200
MOST_HELD = MOST_SET_ASIDE = 1000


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


@dataclass(frozen=True)
class Unlearned:
    """Feedback that was acknowledged, and is not learned. Unless it is retried, it needs the admin."""

    state: Literal["held", "retrying", "set_aside"]
    reason: str
    time: float
    question: str
    """The beginning of its question."""
    answers: list[str] | None
    """Its right answers: none to abstain, and None for a thumbs-up."""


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
    left_out: int = 0
    """How many of its `errors` it did not learn from."""
    kl: float | None = None
    """Its version's KL from version 0, in nats a token, if it has new weights."""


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
    unlearned: dict[int, Unlearned] = field(default_factory=dict)
    """The feedback that is held, and the latest that was set aside, by the id of its reply."""
    set_aside: int = 0
    """How often a piece of feedback has been set aside."""
    labels: dict[str, int] = field(default_factory=dict)
    """The labels that feedback has added, each with the episode in which it did."""
    restored: int | None = None
    """The version that was last restored."""

    def listed(self, state: str) -> dict[int, Unlearned]:
        """Return the unlearned feedback that is in this state, by the id of its reply."""
        return {id: entry for id, entry in self.unlearned.items() if entry.state == state}

    @property
    def versions(self) -> dict[int, UpdateEntry]:
        """The entries of the versions, by their numbers."""
        return {entry.version: entry for entry in self.updates if entry.version is not None}

    def add_event(self, event: Event) -> None:
        """Take note of an event. A reply's feedback counts once, however often it changes."""
        self._review(event)
        is_query, is_feedback = (event["event"] == kind for kind in ("query", "feedback"))
        if is_query or (is_feedback and not event["revises"]):
            for counts in (self.total, self.minutes.setdefault(int(event["time"] // 60), Counts())):
                counts.queries += is_query
                counts.feedback += is_feedback
                counts.errors += is_feedback and event["correct"] is False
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
            self.updates.remove(next((old for old in self.updates if not old.is_stored), entry))

    def _review(self, event: Event) -> None:
        """Keep `unlearned` and `labels` up to date."""
        match event["event"]:
            case "held":
                self._list(event, event)
            case "set_aside":
                self.set_aside += len(event["ids"])
                for feedback in event["feedback"]:
                    self._list(event, feedback)
                for id in list(self.listed("set_aside"))[:-MOST_SET_ASIDE]:
                    del self.unlearned[id]
            case "dismissal":
                self.unlearned.pop(event["id"], None)
            case "feedback":
                earlier = self.unlearned.get(event["id"])
                if earlier and (earlier.answers is None or teaches(event)):
                    del self.unlearned[event["id"]]
                if "new_label" in event:
                    self.labels[event["new_label"]] = event["episode"]
            case "restore":
                self.restored = event["version"]
                self.labels = {label: at for label, at in self.labels.items() if at < event["released_in"]}
                for id in set(event["learned"]) - self.listed("held").keys():
                    self.unlearned.pop(id, None)

    def _list(self, event: Event, feedback: Event) -> None:
        earlier = self.unlearned.get(feedback["id"])
        if earlier and earlier.state == "held" and event["event"] == "set_aside":
            return  # What is held is the newer feedback on that reply.
        self.unlearned[feedback["id"]] = Unlearned(
            state=event["event"],
            reason=event["reason"],
            time=event["time"],
            question=feedback["question"],
            answers=feedback["answers"],
        )


def teaches(feedback: Event) -> bool:
    """Tell whether a `feedback` event has a right answer: a correction, or a thumbs-up on a whole reply."""
    thumb = Feedback(correct=feedback["correct"], reply=feedback["reply"], is_cut=feedback.get("cut", False))
    return feedback["answers"] is not None or interpret(thumb).answers is not None


@dataclass(frozen=True)
class Status:
    """A server as it stands."""

    activity: Activity
    live: int
    is_updating: bool
    branches: dict[int, int]
    """The parent of each version that followed a restore."""

    def parent(self, version: int) -> int | None:
        """Return the version that this one was trained from, or None for version 0."""
        return self.branches.get(version, version - 1) if version else None
