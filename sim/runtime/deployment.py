"""A deployed model that learns from feedback. It does not know whether its callers are simulated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cluster.rank import Update
from sim.core.errors import InputError
from sim.core.samples import Reply, Sample, Unfinished, query_key
from sim.data.logs.events import Event
from sim.runtime.ancestry import ancestors
from sim.runtime.gate import GateResult
from sim.runtime.inbox import Inbox
from sim.runtime.schedule import Backlog, Judged, Pending, Schedule
from sim.runtime.trials import Attempt
from sim.runtime.updater import Updater
from sim.runtime.version import Version
from strategies import Answer, Episode, Feedback, Query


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
    refusal: str
    """Why it was undone, if it was."""
    retried: int = 0
    """How many of the updates just before it had left it some of their feedback."""
    left_out: int = 0
    """How many of its `errors` it did not learn from, so as to pass. If it was refused, all of them."""
    set_aside: int = 0
    """How many of those no later update gets."""

    def row(self) -> dict[str, Any]:
        """Return its row in `updates.jsonl`."""
        update = self.update
        row = {"episode": self.episode, "ended": self.ended, "errors": self.errors, "version": self.version}
        row |= {"refused": bool(self.refusal), "steps": update.steps, "tokens": update.tokens}
        row |= {"left_out": self.left_out, "set_aside": self.set_aside}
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
    newest: int = 0
    """The highest number that a version has had. After a restore, the live one's is lower."""
    surplus: int = 0
    branches: dict[int, int] = field(default_factory=dict)
    """The parent of each version that followed a restore."""


class Deployment:
    """It answers with the live version, gathers feedback, and releases new versions through the gate."""

    def __init__(
        self, live: Version, updater: Updater, schedule: Schedule, inbox: Inbox, log: Callable[[Event], None]
    ) -> None:
        """The updater's ranks must have been started on `live`. `log` gets each event, in order."""
        self.live, self._updater, self._schedule, self._inbox, self._log = live, updater, schedule, inbox, log
        self.known: dict[str, Answer] = {}
        """The live version's answers so far, by a hash of the query."""
        self.episode, self.served, self._newest = 1, 0, 0
        self._branches: dict[int, int] = {}
        self._examples: list[Judged] = []
        self._training: tuple[Episode, Callable[[], Attempt]] | None = None

    def answer(self, queries: Sequence[Query]) -> list[Reply]:
        """Answer users' queries, and give each an id under which its feedback can come."""
        # Not begun any sooner, so that there is a moment between two updates for a checkpoint.
        self.begin_update()
        answers = enumerate(zip(queries, self.evaluate(queries), strict=True), self.served)
        replies = [
            Reply(id, query, answer, self.live.number, took) for id, (query, (answer, took)) in answers
        ]
        for reply in replies:
            self.admit(reply)
        return replies

    def admit(self, reply: Reply) -> None:
        """Count a reply as served in this episode. A server that resumes does so with those in its log."""
        self._inbox.add(reply)
        self.served = reply.id + 1
        texts = {
            name: text for name, text in vars(reply.query).items() if text or name in ("question", "context")
        }
        cut = {"cut": True} if isinstance(reply.answer.text, Unfinished) else {}
        self._record(
            "query", id=reply.id, version=reply.version, **texts, reply=str(reply.answer.text), **cut
        )

    def descends_from(self, version: int) -> bool:
        """Tell whether the live version is this one, or was trained from it."""
        return (
            next(number for number in ancestors(self.live.number, self._branches) if number <= version)
            == version
        )

    def learned_only_by(self, version: int, other: int) -> list[int]:
        """Return the ids of the replies whose feedback one version has learned, and another has not."""
        own, others = (set(ancestors(number, self._branches)) for number in (version, other))
        return self._inbox.learned_by(own - others)

    def feedback(self, feedback: Feedback) -> bool | None:
        """Take feedback, and return whether the answer was right, if that is known."""
        if feedback.id not in range(self.served):
            raise InputError(f"No query has the id {feedback.id!r}.")
        if not self._inbox.takes(feedback):
            return None
        reply, judge = self._inbox.replies[feedback.id], self.live.task.judge
        text, answers, correct = reply.answer.text, feedback.answers, feedback.correct
        about = text if feedback.about is None else feedback.about
        liked: tuple[str, ...] | None = () if judge.abstains(about) else (about,)
        if isinstance(about, Unfinished):  # Its beginning is no whole answer, and nobody saw the rest.
            liked, text = None, about if text.startswith(about) else text
        if answers is None and correct:
            answers = liked
        if answers is not None and (feedback.answers is not None or about != text):
            correct = judge.is_correct(text, answers, feedback.scorer)
        elif about != text and not judge.is_correct(text, [about], feedback.scorer):
            correct = None  # A thumb down on another reply says nothing of this one.
        judged = replace(self._judged(reply.query, answers, feedback.scorer, correct), id=reply.id)
        if answers is None and liked is not None and self._inbox.has_heard(reply.id):
            judged = replace(judged, retracts=self.live.task.example(reply.query, liked))
        self._inbox.put(feedback, judged)
        if correct is not None:
            self._record("feedback", id=reply.id, correct=correct, answers=feedback.answers)
        return correct

    def add_examples(self, samples: Sequence[Sample]) -> None:
        """Take labelled samples that were never served. The next update learns from them as from errors."""
        self._examples += [self._judged(each.query, each.answers, each.scorer, False) for each in samples]
        self._record("examples", count=len(samples))

    def poll(self) -> Release | None:
        """End an episode: release the update whose lag is over, and ask the triggers about the next."""
        release = self._end_update()
        self._pass_on_feedback(ranks_are_free=self._training is None)
        if not self._schedule.lag:
            self.begin_update()
            release = self._end_update()
        self.episode += 1
        return release

    def roll_back(self, version: Version, released_in: int) -> None:
        """End an episode by going back to an earlier version, to which the caller then takes the ranks.

        All feedback that this version has not learned is set aside, that of an update under way included.
        """
        before, after = self.live.number, version.number
        self.live, self.known, self._training = version, {}, None
        regained = self.learned_only_by(after, other=before)
        self._record("restore", version=version.number, released_in=released_in, learned=regained)
        self._pass_on_feedback(ranks_are_free=False)
        ids = [*self.learned_only_by(before, other=after), *_ids(self._schedule.clear())]
        self._set_aside(ids, f"version {version.number} was restored")
        self.episode += 1

    def begin_update(self) -> bool:
        """Begin the update that the last `poll` decided on, and tell whether there was one to begin."""
        backlog = self._schedule.backlog
        if episode := backlog.decided:
            retried = {entry.example for entry in backlog.training if entry.refusals}
            self._training, backlog.decided = (
                (episode, self._updater.begin(episode, self.live, retried)),
                None,
            )
            self._record("update", errors=len(episode.errors), successes=len(episode.successes))
        return bool(episode)

    def evaluate(self, queries: Sequence[Query], margins: bool = False) -> list[tuple[Answer, float | None]]:
        """Answer queries that are no user's. With each comes its batch's seconds, unless it was `known`."""
        keys = list(map(query_key, queries))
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
            episode=self.episode - 1,
            served=self.served,
            version=self.live.number,
            known=self.known,
            backlog=self._schedule.backlog,
            newest=self._newest,
            surplus=self._inbox.surplus,
            branches=dict(self._branches),
        )

    def restore(self, state: DeploymentState, schedule: Schedule, pending: Sequence[Reply]) -> None:
        """Go on from `state`, once the ranks are restored. Feedback may still come for `pending`."""
        if state.version:
            self.live = replace(self._updater.version(self.live), number=state.version)
        self.episode, self.served, self.known = state.episode + 1, state.served, state.known
        self._schedule, self._newest = schedule, max(state.newest, state.version)
        self._branches = dict(state.branches)
        self._inbox.replies, self._inbox.surplus = {reply.id: reply for reply in pending}, state.surplus

    def _judged(
        self, query: Query, answers: Sequence[str] | None, scorer: str | None, correct: bool | None
    ) -> Judged:
        if answers is None:
            return Judged(correct)
        return Judged(correct, self.live.task.example(query, answers, scorer))

    def _pass_on_feedback(self, ranks_are_free: bool) -> None:
        arrived, self._examples = [*self._examples, *self._inbox.take()], []
        contradicted = self._schedule.receive_feedback(self.episode, arrived, ranks_are_free)
        if self._schedule.is_live:  # It was acknowledged, and only an admin can tell which is right.
            self._set_aside(contradicted, "feedback on another reply to the same query contradicts it")

    def _end_update(self) -> Release | None:
        if self._training is None or self.episode < self._training[0].number + self._schedule.lag:
            return None
        (episode, wait), self._training = self._training, None
        attempt = wait()
        settled = self._schedule.settle(attempt.left_out)
        if attempt.refusal:
            self._record("refusal", reason=attempt.refusal)
        elif attempt.candidate:
            if self.live.number != self._newest:
                self._branches[self._newest + 1] = self.live.number
            self._newest += 1
            self.live, self.known = replace(attempt.candidate, task=self.live.task, number=self._newest), {}
            self._inbox.note_learned(learned := self._unrevised(settled.learned), self._newest)
            self._record("release", version=self._newest, learned=learned)
        self._set_aside(
            self._unrevised(settled.set_aside),
            f"no update passed with it, the last for this reason: {attempt.objection}",
        )
        return Release(
            episode=episode.number,
            ended=self.episode,
            errors=len(episode.errors),
            update=attempt.update,
            version=self.live.number,
            gate=attempt.gate,
            refusal=attempt.refusal,
            retried=settled.retried,
            left_out=sum(row in attempt.left_out for row in episode.errors),
            set_aside=sum(entry.is_error for entry in settled.set_aside),
        )

    def _unrevised(self, feedback: Sequence[Pending]) -> list[int]:
        """Return the ids of this feedback, but for that which has been replaced while the ranks trained."""
        return [id for id in _ids(feedback) if id not in self._inbox.arrived]

    def _set_aside(self, ids: Sequence[int], reason: str) -> None:
        if ids:
            self._inbox.note_set_aside(ids)
            self._record("set_aside", ids=sorted(set(ids)), reason=reason)

    def _record(self, event: str, **fields: Any) -> None:
        self._log({"event": event, "episode": self.episode, **fields})


def _ids(feedback: Sequence[Pending]) -> list[int]:
    return [entry.id for entry in feedback if entry.id is not None]
