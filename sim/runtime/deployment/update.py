"""One update: from feedback to a candidate version that the gate has judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cluster.handles import Handle
from cluster.rank import Rank, Update, same_responders
from cluster.ranks import borrowed_weights
from sim.core.samples import Sample
from sim.results.storage.activity import Worth
from sim.runtime.deployment.bisection import passing_part
from sim.runtime.deployment.corrections import corrected_samples
from sim.runtime.deployment.drift import Drift
from sim.runtime.deployment.gate import DIVERGED, Gate, GateResult
from sim.runtime.deployment.marks import Marks, Verdicts, change
from sim.runtime.deployment.schedule import Pending, Row, episode_of
from sim.runtime.versions.version import Version

Rows = frozenset[Row]
NO_UPDATE = Update(steps=0, moved=False, seconds=0.0, tokens=0, diagnostics={})


@dataclass(frozen=True)
class Attempt:
    """An update, and what came of it."""

    update: Update
    candidate: Version | None = None
    """The version to release, or None if the update changed no answer or was refused."""
    gate: GateResult | None = None
    """None if there is no gate, or if the update gave it nothing to judge."""
    refusal: str = ""
    """Why the ranks went back to where the update found them, if they did."""
    left_out: Rows = frozenset()
    """The feedback that it did not learn from. If it was refused, that is all of it."""
    objection: str = ""
    """Why it could not learn from all of the feedback, if it could not."""
    kl: float | None = None
    """The candidate's KL from the first version, if it has new weights and that is measured."""
    worth: Worth | None = None
    """What the candidate gets right that others did not, and the reverse, if that is measured."""
    verdicts: Verdicts = field(default_factory=dict)
    """The candidate's verdicts, which the next update needs of its parent."""


@dataclass(frozen=True)
class Checks:
    """What a deployment's updates are put through."""

    gate: Gate | None
    can_be_undone: bool
    """Whether an update can be undone even without a gate. If not, one that diverges raises."""
    drift: Drift | None = None
    """What measures each version's KL, if anything does."""
    first: Verdicts | None = None
    """Version 0's verdicts on the gate's questions, if each version's `Worth` is to be measured."""


class GatedUpdate:
    """The attempts of one update: on all of its feedback and then, if that is refused, on parts of it.

    Every attempt starts from the live version. So after a failure, `run` can go on with new ranks.

    Args:
        number: The episode after which it was decided on.
        entries: Its feedback, oldest first.
        checks: The gate, and what else is measured.
        corrections: The latest corrections that the live version has learned, and that still stand.
        known: The live version's verdicts so far.
    """

    def __init__(
        self,
        number: int,
        entries: Sequence[Pending],
        checks: Checks,
        corrections: Sequence[Sample],
        known: Verdicts,
    ) -> None:
        self.episode = episode_of(number, entries)
        self.entries, self._corrections, self._known = list(entries), corrections, known
        self._gate, self._drift, self._first = checks.gate, checks.drift, checks.first
        self._undoable = checks.can_be_undone or checks.gate is not None
        self._all: Rows = frozenset(entry.row for entry in entries)
        self._results: dict[Rows, Attempt] = {}
        self._costs: list[Update] = []
        self._under_way: Rows | None = None
        self._first_attempt: Callable[[], Update] | None = None
        self.outcome: Attempt | None = None
        """How it has ended, once it has."""

    def send_ahead(self, ranks: Handle[Rank]) -> None:
        """Have the ranks begin the first attempt, without waiting for it."""
        self._first_attempt = ranks.submit(Rank.update, self.episode, self._undoable)

    def run(self, ranks: Handle[Rank], live: Version) -> Attempt:
        """Return the attempt that counts, and leave the ranks as that left them.

        Args:
            ranks: The trainer, in the state of the live version.
            live: That version.
        """
        self._ranks, self._live, self.outcome = ranks, live, None
        self._parent = Marks(live, self._known)
        self._search()
        self.outcome = self._finish()
        return self.outcome

    def note_failure(self, reason: str) -> bool:
        """Count the attempt in which `run` raised as refused, and tell whether there is more to try.

        If the failure was in no attempt, the whole update is refused.
        """
        failed, rows = Attempt(NO_UPDATE, refusal=reason), self._under_way
        if rows is None:
            self.outcome = replace(failed, left_out=self._all, objection=reason)
            return False
        self._results[rows] = failed
        self._under_way = None
        return True

    def _search(self) -> None:
        self._in_ranks: tuple[Rows, Attempt] | None = None
        self._kept: Rows | None = None
        self._least_margin: float | None = None
        if self._passes(self._all):
            return
        # Only errors are suspects. Successes and bare thumbs-down stay in, unless nothing passes with them.
        errors = list(dict.fromkeys(self.episode.errors))
        others = frozenset(entry.row for entry in self.entries if not entry.is_error)
        retried = {entry.example for entry in self.entries if entry.example and entry.refusals}
        losses = dict.fromkeys(errors, 0.0)
        if self._live.task.language_model.has_weights:
            losses |= zip(errors, self._live.losses(errors), strict=True)
        found = passing_part(losses, retried, lambda part: self._passes(others.union(part)))
        if errors and others and not found:
            self._passes(frozenset(errors))

    def _passes(self, rows: Rows) -> bool:
        attempt = self._results[rows] if rows in self._results else self._try(rows)
        if attempt.refusal:
            return False
        if attempt.gate:
            # Suspects may use half of the room that the first part left, or soon no update would pass.
            if self._least_margin is None:
                self._least_margin = attempt.gate.margin / 2
            elif attempt.gate.margin < self._least_margin:
                return False
        self._kept = rows
        return True

    def _try(self, rows: Rows) -> Attempt:
        self._under_way = rows
        if self._in_ranks:
            self._ranks.call(Rank.undo)
            self._in_ranks = None
        episode = episode_of(self.episode.number, [entry for entry in self.entries if entry.row in rows])
        wait = self._first_attempt or self._ranks.submit(Rank.update, episode, self._undoable)
        self._first_attempt = None
        attempt = self._judged(wait())
        self._in_ranks = None if attempt.refusal else (rows, attempt)
        # Without its candidate, since each holds a copy of the trainable weights.
        self._results[rows] = replace(attempt, candidate=None)
        self._under_way = None
        self._costs.append(attempt.update)
        return self._results[rows]

    def _judged(self, update: Update) -> Attempt:
        """Have the gate judge what the ranks now hold, and undo it if that is refused."""
        candidate = None if update.diverged else self._candidate(update)
        marks, result = Marks(candidate) if candidate else None, None
        if self._gate and (candidate or update.diverged):
            result = self._gate.judge(marks, self._parent, self._corrections)
        if update.diverged or (result and not result.passed):
            self._ranks.call(Rank.undo)
            return Attempt(update, gate=result, refusal=str(result or DIVERGED))
        return Attempt(update, candidate, result, verdicts=marks.known if marks else {})

    def _candidate(self, update: Update) -> Version | None:
        ranks, live = self._ranks, self._live
        responders, state = ranks.call(Rank.responders), ranks.call(Rank.task_state)
        same_state = state in (None, live.task.language_model.state(live.module))
        if not update.moved and same_state and same_responders(live.responders, responders):
            return None
        return live.successor(borrowed_weights(ranks) if update.moved else (), responders, state)

    def _finish(self) -> Attempt:
        if self._kept is not None and not (self._in_ranks and self._in_ranks[0] == self._kept):
            self._try(self._kept)
        whole = self._results[self._all]
        rows, final = self._in_ranks or (frozenset(), whole)
        cost = replace(
            final.update,
            steps=sum(update.steps for update in self._costs),
            seconds=sum(update.seconds for update in self._costs),
            tokens=sum(update.tokens for update in self._costs),
        )
        kl = self._drift.of(final.candidate) if self._drift and final.candidate and cost.moved else None
        if final.candidate and self._first is not None:
            marks = Marks(final.candidate, final.verdicts)
            final = replace(final, worth=self._worth(marks, rows, self._first), verdicts=marks.known)
        return replace(final, update=cost, left_out=self._all - rows, objection=whole.refusal, kl=kl)

    def _worth(self, candidate: Marks, rows: Rows, first: Verdicts) -> Worth:
        learned = corrected_samples([entry for entry in self.entries if entry.row in rows])
        questions, earlier = list(first), self._corrections
        return Worth(
            corrections=len(learned),
            fixed=sum(candidate.right(learned)),
            against_parent=change(self._parent.right(questions), candidate.right(questions)),
            against_first=change(list(first.values()), candidate.right(questions)),
            earlier_corrections=change(self._parent.right(earlier), candidate.right(earlier)),
        )
