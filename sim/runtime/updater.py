"""From an episode's feedback to a candidate version and the gate's verdict on it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass

from cluster.handles import Handle
from cluster.rank import Rank, Update, same_responders
from cluster.ranks import trained_weights
from sim.runtime.gate import DIVERGED, Gate, GateResult
from sim.runtime.version import Version
from sim.tasks.base import Task
from strategies import Episode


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


class Updater:
    """It has the ranks train, and the gate judge the result beside the live version."""

    def __init__(self, ranks: Handle[Rank], gate: Gate | None, survives_divergence: bool = False) -> None:
        """With a gate, an update that diverges is always refused, and does not raise."""
        self.ranks, self._gate, self._undoable = ranks, gate, survives_divergence or bool(gate)

    def begin(self, episode: Episode, live: Version) -> Callable[[], Attempt]:
        """Start an update. Calling the result waits for the ranks, and has the gate judge."""
        wait = self.ranks.submit(Rank.update, episode, self._undoable)
        return lambda: self._judged(wait(), live)

    def version(self, live: Version) -> Version:
        """Return the version that the ranks now hold."""
        call = self.ranks.call
        return live.successor(trained_weights(self.ranks), call(Rank.responders), call(Rank.task_state))

    def _judged(self, update: Update, live: Version) -> Attempt:
        candidate = None if update.diverged else self._candidate(update, live)
        result = self._gate.judge(candidate) if self._gate and (candidate or update.diverged) else None
        if update.diverged or (result and not result.passed):
            self.ranks.call(Rank.undo)
            return Attempt(update, None, result, str(result or DIVERGED))
        return Attempt(update, candidate, result)

    def _candidate(self, update: Update, live: Version) -> Version | None:
        responders, state = self.ranks.call(Rank.responders), self.ranks.call(Rank.task_state)
        same_state = state in (None, live.task.state(live.module))
        if not update.moved and same_state and same_responders(live.responders, responders):
            return None
        return live.successor(trained_weights(self.ranks) if update.moved else (), responders, state)


class BackgroundUpdater(Updater):
    """An updater that works in a thread of its own. `begin` only prepares an update, and `start` makes it."""

    def __init__(
        self,
        ranks: Handle[Rank],
        gate: Gate | None,
        task: Task,
        working: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """The thread computes within `working`, and with `task`, which the live version must not share."""
        super().__init__(ranks, gate, survives_divergence=True)
        self._task, self._working, self._thread = task, working, ThreadPoolExecutor(1, "update")

    def begin(self, episode: Episode, live: Version) -> Callable[[], Attempt]:
        self._job = episode, live.twin(self._task)
        return self._finish

    def start(self, ranks: Handle[Rank]) -> None:
        """Make the update on these ranks. After a failure, it may be started again."""
        self.ranks, self._attempt = ranks, self._thread.submit(self._work)

    def is_accepted(self) -> bool | None:
        """Tell whether the ranks keep the update, or return None while it lasts. Raise if it has failed."""
        return not self._attempt.result().refusal if self._attempt.done() else None

    def give_up(self, reason: str) -> None:
        """End the update as a refusal."""
        self._attempt = Future()
        self._attempt.set_result(Attempt(Update(0, False, 0.0, 0, {}), refusal=reason))

    def _work(self) -> Attempt:
        with self._working():
            return super().begin(*self._job)()

    def _finish(self) -> Attempt:
        attempt = self._attempt.result()
        del self._job, self._attempt  # They hold two versions' weights.
        return attempt
