"""Deciding when to update, and on what."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field, replace

from sim.config.schema import MOST_EPISODES
from sim.resolve.resolved import ResolvedConfig
from strategies import Episode, Example, Feedback
from strategies.feedback import UNSERVED

MOST_WAITING = 10_000
"""In live traffic, this much waiting feedback sets off an update whatever the triggers say."""

Row = Example | Feedback
"""What an update learns or leaves out as a whole: an example, or feedback that gives none."""


@dataclass(frozen=True)
class Pending:
    """A piece of feedback that no update has learned yet."""

    feedback: Feedback
    example: Example | None = None
    """Its right answer as the task encodes it, or None if that is unknown."""
    refusals: int = 0
    """How many updates have had to leave it out."""

    @property
    def row(self) -> Row:
        return self.example or self.feedback

    @property
    def is_error(self) -> bool:
        """Whether it gives an example that the reply did not match."""
        return self.example is not None and not self.feedback.verdict


def ids_of(entries: Sequence[Pending]) -> list[int]:
    """Return the ids of the replies that this feedback gives an example for.

    Only those are reported as learned or set aside. Bare thumbs-down would crowd them off the admin's list.
    """
    return [entry.feedback.id for entry in entries if entry.example and entry.feedback.id != UNSERVED]


def episode_of(number: int, entries: Sequence[Pending]) -> Episode:
    """Return this feedback as a strategy gets it."""
    return Episode(
        number,
        errors=[entry.example for entry in entries if entry.example and entry.is_error],
        successes=[entry.example for entry in entries if entry.example and not entry.is_error],
        feedback=[entry.feedback for entry in entries],
    )


@dataclass
class Backlog:
    """The feedback that no released version has learned yet, oldest first."""

    waiting: list[Pending] = field(default_factory=list)
    training: list[Pending] = field(default_factory=list)
    """That of the update which has been decided on, or is under way."""
    decided: int | None = None
    """The episode after which an update was decided on, until that update begins."""
    journal: list[tuple[str, bool]] = field(default_factory=list)
    """For each episode, what the triggers saw, as 0s and 1s, and whether they were then reset."""
    is_urgent: bool = False
    """Whether the next update is due whatever the triggers say, so that a restore's losses are made good."""

    @property
    def entries(self) -> list[Pending]:
        return [*self.training, *self.waiting]


class Schedule:
    """It gathers feedback, and asks the triggers whether an update is due.

    Args:
        resolved: The config, with its triggers.
        most_waiting: How much waiting feedback sets off an update whatever the triggers say, if any does.
    """

    def __init__(self, resolved: ResolvedConfig, most_waiting: int | None = None) -> None:
        self._resolved, self._most_waiting = resolved, most_waiting
        self.lag, self.last_episode = resolved.lag, resolved.last_episode
        self.load(Backlog())

    def load(self, backlog: Backlog) -> None:
        """Go on from a backlog, with new triggers that are shown all that its journal holds."""
        self.backlog = backlog
        self._index()
        self._triggers = [trigger(options) for trigger, options in self._resolved.triggers.values()]
        self._reset()
        for seen, was_reset in backlog.journal:
            self._observe(seen)
            if was_reset:
                self._reset()

    def receive_feedback(self, episode: int, arrived: Sequence[Pending], ranks_are_free: bool) -> list[int]:
        """Take an episode's feedback. If an update is due, its feedback is then in `backlog.training`.

        Returns:
            The ids of the replies whose feedback was dropped, since that on another reply contradicts it.
        """
        backlog = self.backlog
        contradicted: set[int] = set()
        for entry in arrived:
            contradicted.update(ids_of(self._drop_outdated(entry)))
            contradicted.discard(entry.feedback.id)  # A reply's newer feedback merely replaces its older.
            if entry.example or entry.feedback.rejected is not None or entry.feedback.comment:
                backlog.waiting.append(entry)
                self._note(entry)
        seen = "".join("1" if entry.feedback.verdict is False else "0" for entry in arrived)
        self._observe(seen)
        is_due = ranks_are_free and self._is_due(episode)
        if is_due:
            backlog.training, backlog.waiting = backlog.waiting, []
            backlog.decided, backlog.is_urgent = episode, False
            self._reset()
        backlog.journal.append((seen, is_due))
        del backlog.journal[:-MOST_EPISODES]  # Only a server gets that far.
        return sorted(contradicted)

    def settle(self, left_out: Container[Row] = ()) -> list[Pending]:
        """End an update. What it `left_out` joins the next `gate.retries` updates, and is then returned."""
        backlog, retries = self.backlog, self._resolved.config.gate.retries
        ended, backlog.training = backlog.training, []
        refused = [replace(entry, refusals=entry.refusals + 1) for entry in ended if entry.row in left_out]
        backlog.waiting[:0] = [entry for entry in refused if entry.refusals <= retries]
        self._index()
        return [entry for entry in refused if entry.refusals > retries]

    def clear(self) -> list[Pending]:
        """Give up any update, reset the triggers, and return all feedback, which then no longer waits."""
        cleared = self.backlog.entries
        *earlier, (seen, _) = self.backlog.journal
        self.backlog = Backlog(journal=[*earlier, (seen, True)], is_urgent=True)
        self._index()
        self._reset()
        return cleared

    def _drop_outdated(self, entry: Pending) -> list[Pending]:
        """Drop and return the waiting feedback that a new entry contradicts or takes back."""
        earlier = self._by_id.pop(entry.feedback.id, None)
        if earlier and not earlier.example:
            self._drop(lambda other: other is earlier)
        if new := entry.example:
            # Without a question, equal keys may come from different texts.
            if new.question and self._labels.get(new.key, new.answers) != new.answers:
                return self._drop_examples(new.key)
        elif earlier and (liked := earlier.example) and self._labels.get(liked.key) == liked.answers:
            return self._drop_examples(liked.key)
        return []

    def _drop_examples(self, key: Hashable) -> list[Pending]:
        return self._drop(lambda entry: entry.example is not None and entry.example.key == key)

    def _drop(self, is_dropped: Callable[[Pending], bool]) -> list[Pending]:
        backlog = self.backlog
        dropped = list(filter(is_dropped, backlog.entries))
        backlog.waiting = [entry for entry in backlog.waiting if not is_dropped(entry)]
        backlog.training = [entry for entry in backlog.training if not is_dropped(entry)]
        return dropped

    def _index(self) -> None:
        self._labels: dict[Hashable, tuple[str, ...]] = {}
        self._by_id: dict[int, Pending] = {}
        for entry in self.backlog.entries:
            self._note(entry)

    def _note(self, entry: Pending) -> None:
        if entry.example:
            self._labels[entry.example.key] = entry.example.answers
        if entry.feedback.id != UNSERVED:
            self._by_id[entry.feedback.id] = entry

    def _is_due(self, episode: int) -> bool:
        last_episode, waiting = self.last_episode, self.backlog.waiting
        if self._resolved.updates_once:
            return episode == last_episode
        fresh = (entry for entry in waiting if not entry.refusals)
        has_news = self._saw_error or any(entry.example or entry.feedback.comment for entry in fresh)
        if episode + self.lag > last_episode or not has_news:
            return False
        if episode + self.lag == last_episode and self._resolved.starts_over and not self._resolved.is_live:
            return True
        is_piling_up = self._most_waiting is not None and len(waiting) >= self._most_waiting
        return is_piling_up or self.backlog.is_urgent or any(trigger.is_due() for trigger in self._triggers)

    def _observe(self, seen: str) -> None:
        self._saw_error |= "1" in seen
        for trigger in self._triggers:
            trigger.observe([flag == "1" for flag in seen])

    def _reset(self) -> None:
        self._saw_error: bool = False
        for trigger in self._triggers:
            trigger.reset()
