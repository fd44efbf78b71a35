"""A deployed model that learns from feedback. It does not know whether its callers are simulated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cluster.handles import Handle
from cluster.rank import Rank, Update, same_responders
from cluster.ranks import trained_weights
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Feedback, Reply, Sample
from sim.runtime.gate import Gate, GateResult
from sim.runtime.schedule import Backlog, Judged, Schedule
from sim.runtime.version import Version
from strategies import Answer, Episode, Query

Event = dict[str, Any]


@dataclass(frozen=True)
class Release:
    """How an update ended."""

    episode: int
    """The episode after which it was decided on."""
    ended: int
    errors: int
    update: Update
    version: int
    """The version that serves from now on."""
    gate: GateResult | None
    """None if there is no gate, or if the update gave it nothing to judge."""
    retried: int = 0
    """How many of the updates just before it were refused, and left it their feedback."""

    @property
    def refused(self) -> bool:
        return self.gate is not None and not self.gate.passed

    def row(self) -> dict[str, Any]:
        """Return its row in `updates.jsonl`."""
        update = self.update
        row = {"episode": self.episode, "ended": self.ended, "errors": self.errors, "version": self.version}
        row |= {"refused": self.refused, "steps": update.steps, "tokens": update.tokens}
        gate = {f"gate_{name}": value for name, value in vars(self.gate).items()} if self.gate else {}
        return {**row, "seconds": update.seconds, **gate, **update.diagnostics}


@dataclass(frozen=True)
class DeploymentState:
    """What a checkpoint holds of a deployment. The ranks hold the weights."""

    episode: int
    served: int
    version: int
    known: dict[str, Answer]
    """Without it, a resumed run would batch its queries otherwise, and round otherwise."""
    backlog: Backlog


class Deployment:
    """It answers with the live version, gathers feedback, and releases new versions through the gate."""

    def __init__(
        self,
        live: Version,
        ranks: Handle[Rank],
        schedule: Schedule,
        gate: Gate | None,
        log: Callable[[Event], None],
    ) -> None:
        """`ranks` must have been started on the weights of `live`. `log` gets each event, in order."""
        self.live, self._ranks, self._schedule, self._gate, self._log = live, ranks, schedule, gate, log
        self.known: dict[str, Answer] = {}
        """The live version's answers so far, by a hash of the query."""
        self._episode, self._served = 1, 0
        self._pending: dict[int, Reply] = {}
        self._arrived: list[Judged] = []
        self._training: tuple[Episode, Callable[[], Update]] | None = None

    def answer(self, queries: Sequence[Query]) -> list[Reply]:
        """Answer users' queries, and give each an id under which its feedback can come."""
        # Not begun any sooner, so that there is a moment between two updates for a checkpoint.
        self._begin_update()
        replies = []
        for query, (answer, seconds) in zip(queries, self.evaluate(queries), strict=True):
            reply = self._pending[self._served] = Reply(
                self._served, query, answer, self.live.number, seconds
            )
            texts = {"question": query.question, "context": query.context, "reply": answer.text}
            self._record("query", id=reply.id, version=reply.version, **texts)
            self._served += 1
            replies.append(reply)
        return replies

    def feedback(self, feedback: Feedback) -> bool | None:
        """Take feedback, and return whether the answer was right, if that is known. A repeat is ignored."""
        if feedback.id not in range(self._served):
            raise InputError(f"No query has the id {feedback.id!r}.")
        if (reply := self._pending.pop(feedback.id, None)) is None:
            return None
        judge, text = self.live.task.judge, reply.answer.text
        answers, correct = feedback.answers, feedback.correct
        if answers is not None:
            correct = judge.is_correct(text, answers, feedback.scorer)
        elif correct:
            answers = () if judge.abstains(text) else (text,)
        self._arrived.append(self._judged(reply.query, answers, feedback.scorer, correct))
        if correct is not None:
            self._record("feedback", id=reply.id, correct=correct, answers=feedback.answers)
        return correct

    def add_examples(self, samples: Sequence[Sample]) -> None:
        """Take labelled samples that were never served. The next update learns from them as from errors."""
        self._arrived += [self._judged(each.query, each.answers, each.scorer, False) for each in samples]
        self._record("examples", count=len(samples))

    def poll(self) -> Release | None:
        """End an episode: release the update whose lag is over, and ask the triggers about the next."""
        release = self._end_update()
        arrived, self._arrived = self._arrived, []
        self._schedule.receive_feedback(self._episode, arrived, ranks_are_free=self._training is None)
        if not self._schedule.lag:
            self._begin_update()
            release = self._end_update()
        self._episode += 1
        return release

    def evaluate(self, queries: Sequence[Query], margins: bool = False) -> list[tuple[Answer, float | None]]:
        """Answer queries that are no user's. With each comes its batch's seconds, unless it was `known`."""
        keys = list(map(digest, queries))
        new = {
            key: query
            for key, query in zip(keys, queries, strict=True)
            if key not in self.known or (margins and self.known[key].margin is None)
        }
        results = dict(zip(new, self.live.answer(list(new.values()), margins), strict=True))
        self.known |= {key: answer for key, (answer, _) in results.items()}
        return [results.pop(key, (self.known[key], None)) for key in keys]

    def state(self) -> DeploymentState | None:
        """Return its state after a `poll`, or None while the ranks still train."""
        if self._training:
            return None
        return DeploymentState(
            self._episode - 1, self._served, self.live.number, self.known, self._schedule.backlog
        )

    def restore(self, state: DeploymentState, schedule: Schedule, pending: Sequence[Reply]) -> None:
        """Go on from `state`, once the ranks are restored. Feedback may still come for `pending`."""
        if state.version:
            call = self._ranks.call
            live = self.live.successor(
                trained_weights(self._ranks), call(Rank.responders), call(Rank.task_state)
            )
            self.live = replace(live, number=state.version)
        self._episode, self._served, self.known = state.episode + 1, state.served, state.known
        self._schedule, self._pending = schedule, {reply.id: reply for reply in pending}

    def _judged(
        self, query: Query, answers: Sequence[str] | None, scorer: str | None, correct: bool | None
    ) -> Judged:
        if answers is None:
            return Judged(correct)
        return Judged(correct, self.live.task.example(query, answers, scorer))

    def _begin_update(self) -> None:
        backlog = self._schedule.backlog
        if episode := backlog.decided:
            self._training = episode, self._ranks.submit(Rank.update, episode, undoable=bool(self._gate))
            backlog.decided = None
            self._record("update", errors=len(episode.errors), successes=len(episode.successes))

    def _end_update(self) -> Release | None:
        if self._training is None or self._episode < self._training[0].number + self._schedule.lag:
            return None
        (episode, wait), self._training = self._training, None
        update = wait()
        candidate = None if update.diverged else self._candidate(update)
        result = self._gate.judge(candidate) if self._gate and (candidate or update.diverged) else None
        if is_refused := result is not None and not result.passed:
            self._ranks.call(Rank.undo)
            self._record("refusal", reason=str(result))
        elif candidate:
            self.live, self.known = candidate, {}
            self._record("release", version=candidate.number)
        retried = self._schedule.settle(is_refused)
        return Release(
            episode.number, self._episode, len(episode.errors), update, self.live.number, result, retried
        )

    def _candidate(self, update: Update) -> Version | None:
        """Return the version that an update made, or None if it changed nothing."""
        live, call = self.live, self._ranks.call
        responders, state = call(Rank.responders), call(Rank.task_state)
        same_state = state in (None, live.task.state(live.module))
        if not update.moved and same_state and same_responders(live.responders, responders):
            return None
        return live.successor(trained_weights(self._ranks) if update.moved else (), responders, state)

    def _record(self, event: str, **fields: Any) -> None:
        self._log({"event": event, "episode": self._episode, **fields})
