"""What a server has met and done, within a bounded size: its traffic, versions and unlearned feedback."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sim.core.wording import counted
from sim.data.logs.events import Event
from strategies.feedback import Feedback, interpret

MOST_MINUTES, MOST_UPDATES = 24 * 60, 1000
QUOTED_CHARACTERS = 200
MOST_HELD = MOST_SET_ASIDE = 1000
STATES = ("waiting", "held", "retrying", "learned", "noted", "set_aside", "revised", "withdrawn")
"""What can have become of a piece of feedback."""


@dataclass
class Counts:
    """The queries, the pieces of feedback and the errors among those, over some time."""

    queries: int = 0
    feedback: int = 0
    errors: int = 0

    def add(self, other: "Counts") -> None:
        self.queries += other.queries
        self.feedback += other.feedback
        self.errors += other.errors


@dataclass(frozen=True)
class Piece:
    """A piece of feedback, and what has become of it."""

    number: int
    """Its place among all pieces. It changes when the server starts again."""
    id: int
    alias: str | None
    user: str | None
    time: float
    question: str
    """The beginning of the question, as `reply` is of the reply."""
    reply: str
    correct: bool | None
    answers: list[str] | None
    rejected: str | None
    score: float | None
    comment: str | None
    state: str
    """One of `STATES`."""
    reason: str
    version: int | None
    """The version whose update last got it."""
    first_episode: int | None
    """When it was first passed on to the updates, or None if it has only been held."""


@dataclass(frozen=True)
class Change:
    """How a version differs from another, on some questions."""

    questions: int
    better: int
    """How many only it answers rightly."""
    worse: int
    """How many only the other does."""

    def __str__(self) -> str:
        return f"{self.better:,} better and {self.worse:,} worse of {self.questions:,}"


@dataclass(frozen=True)
class Worth:
    """What an update has achieved. A `Change` is None if there are no such questions."""

    corrections: int
    """How many corrected queries it learned from."""
    fixed: int
    """How many of those its version answers as they were corrected."""
    against_parent: Change | None
    """On the gate's calibration questions, as `against_first` is against version 0."""
    against_first: Change | None
    earlier_corrections: Change | None
    """Against its parent, on the latest corrections that the parent had learned."""

    def phrases(self) -> list[str]:
        """Return it in words."""
        changes = {
            "against its parent, {} questions": self.against_parent,
            "against version 0, {}": self.against_first,
            "on earlier corrections, {}": self.earlier_corrections,
        }
        fixed = (
            [f"it fixes {self.fixed:,} of {counted(self.corrections, 'correction')}"]
            if self.corrections
            else []
        )
        return [*fixed, *(phrase.format(change) for phrase, change in changes.items() if change)]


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
    alias: str | None = None
    """The alias of its reply, if that was streamed."""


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
    feedback: int | None = None
    """How many pieces of feedback with a right answer it learned, thumbs-up included."""
    worth: Worth | None = None
    trial: str | None = None
    """How its trial ended, if it had one."""
    is_pinned: bool = False
    """Whether its version is never thinned out."""


@dataclass
class Activity:
    """A server's totals, and its latest minutes and updates."""

    total: Counts = field(default_factory=Counts)
    minutes: dict[int, Counts] = field(default_factory=dict)
    """The minutes that had traffic, counted from 1970."""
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

    def add_event(self, event: Event, earlier: Piece | None = None) -> None:
        """Take note of an event. Feedback takes the place of the `earlier` on its reply in the counts."""
        self._review(event)
        if event["event"] == "query":
            self._add(event["time"], Counts(queries=1))
        elif event["event"] == "feedback" and not event.get("resent"):
            if earlier:
                self._add(earlier.time, Counts(feedback=-1, errors=-(earlier.correct is False)))
            self._add(event["time"], Counts(feedback=1, errors=event["correct"] is False))

    def _add(self, time: float, counts: Counts) -> None:
        self.total.add(counts)
        minute = int(time // 60)
        if minute in self.minutes or counts.feedback >= 0:
            self.minutes.setdefault(minute, Counts()).add(counts)
        if len(self.minutes) > MOST_MINUTES:
            del self.minutes[next(iter(self.minutes))]

    def add_update(self, entry: UpdateEntry) -> None:
        """List an update. The oldest that is not stored makes room for it."""
        self.updates.append(entry)
        self.released += bool(entry.version)
        self.refused += entry.version is None
        if len(self.updates) > MOST_UPDATES:
            self.updates.remove(next((old for old in self.updates if not old.is_stored), entry))

    def _review(self, event: Event) -> None:
        """Keep `unlearned`, `labels` and the pins up to date."""
        match event["event"]:
            case "held":
                self._list(event, event)
            case "set_aside":
                self.set_aside += len(event["ids"])
                for feedback in event["feedback"]:
                    self._list(event, feedback)
                for id in list(self.listed("set_aside"))[:-MOST_SET_ASIDE]:
                    del self.unlearned[id]
            case "dismissal" | "withdrawal":
                self.unlearned.pop(event["id"], None)
            case "pin" if event["version"] in self.versions:
                self.versions[event["version"]].is_pinned = event["pinned"]
            case "feedback":
                earlier = self.unlearned.get(event["id"])
                stays_held = earlier and earlier.state == "held" and event.get("resent")
                if earlier and not stays_held and (earlier.answers is None or teaches(event)):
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
            alias=feedback.get("alias"),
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
    is_paused: bool = False
    on_trial: int | None = None
    evidence: str = ""
    """What its trial has shown so far."""
    replicas: int = 1
    """How many replicas answer now."""

    def parent(self, version: int) -> int | None:
        """Return the version that this one was trained from, or None for version 0."""
        return self.branches.get(version, version - 1) if version else None
