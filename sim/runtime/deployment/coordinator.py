"""The coordinator of a deployment: its log, its feedback and its releases."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cluster.handles import Handle
from cluster.rank import Rank, Update
from cluster.ranks import borrowed_weights
from sim.core.errors import InputError
from sim.core.samples import Reply, Sample, Unfinished
from sim.data.logs.events import FURTHER_FEEDBACK, Event, feedback_of, reply_of
from sim.runtime.deployment.gate import GateResult
from sim.runtime.deployment.inbox import Inbox
from sim.runtime.deployment.schedule import Backlog, Pending, Schedule, ids_of
from sim.runtime.deployment.update import GatedUpdate
from sim.runtime.versions.store import Lineage
from sim.runtime.versions.version import Version
from sim.scorers.base import Case
from strategies import Answer, Feedback, Query
from strategies.feedback import interpret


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
    kl: float | None = None
    """Its version's KL from the first, in nats a token, if it has new weights and that is measured."""

    def row(self) -> dict[str, Any]:
        """Return its row in `updates.jsonl`."""
        gate = vars(self.gate) if self.gate else {}
        return {
            "episode": self.episode,
            "ended": self.ended,
            "errors": self.errors,
            "version": self.version,
            "refused": bool(self.refusal),
            "steps": self.update.steps,
            "tokens": self.update.tokens,
            "left_out": self.left_out,
            "set_aside": self.set_aside,
            "seconds": self.update.seconds,
            **({} if self.kl is None else {"kl": self.kl}),
            **{f"gate_{name}": value for name, value in gate.items()},
            **self.update.diagnostics,
        }


@dataclass(frozen=True)
class DeploymentState:
    """A deployment between two episodes. The ranks hold the weights."""

    episode: int
    served: int
    version: int
    backlog: Backlog
    newest: int = 0
    """The highest number that a version has had. After a restore, the live one's is lower."""
    surplus: int = 0
    branches: dict[int, int] = field(default_factory=dict)
    """The parent of each version that followed a restore. Any other's is the one before it."""


def ancestors(version: int, branches: Mapping[int, int]) -> Iterator[int]:
    """Yield a version, its parent, and so on down to version 0."""
    while version > 0:
        yield version
        version = branches.get(version, version - 1)
    yield 0


class Deployment:
    """It logs replies, gathers their feedback, and releases new versions through the gate.

    Args:
        live: The first version.
        ranks: The trainer, started on that version.
        schedule: The feedback that waits, and the triggers.
        inbox: The replies that feedback may come for.
        new_update: Makes an update, given its episode and its feedback.
        publish: Gets each version that goes live, for the replicas that answer.
    """

    def __init__(
        self,
        live: Version,
        ranks: Handle[Rank],
        schedule: Schedule,
        inbox: Inbox,
        new_update: Callable[[int, Sequence[Pending]], GatedUpdate],
        publish: Callable[[Version], None],
    ) -> None:
        self.live, self.inbox = live, inbox
        self._ranks, self._schedule = ranks, schedule
        self._new_update, self._publish = new_update, publish
        self.episode = 1
        self.served = 0
        self._newest = 0
        self._branches: dict[int, int] = {}
        self._unserved: list[Pending] = []
        self._update: GatedUpdate | None = None
        self._events: list[Event] = []

    def record_reply(self, query: Query, answer: Answer, version: int, seconds: float | None = None) -> Reply:
        """Log a reply to a user, and return it with the id under which its feedback can come."""
        reply = Reply(self.served, query, answer, version, seconds)
        self.inbox.add(reply)
        self.served += 1
        texts = {name: text for name, text in query.asked.items() if text or name in ("question", "context")}
        cut = {"cut": True} if isinstance(answer.text, Unfinished) else {}
        self.log("query", id=reply.id, version=version, **texts, reply=str(answer.text), **cut)
        return reply

    def feedback(self, sent: Feedback, **notes: Any) -> bool | None:
        """Take feedback, and return whether the reply was right, if that is known. `notes` go in the log."""
        if sent.id not in range(self.served):
            raise InputError(f"No query has the id {sent.id!r}.")
        if not self.inbox.takes(sent):
            return None
        entry = self._pending(self._interpreted(sent))
        self.inbox.put(sent, entry)
        verdict = entry.feedback.verdict
        further = {name: value for name in FURTHER_FEEDBACK if (value := getattr(sent, name)) is not None}
        if verdict is not None or entry.example or further.keys() - {"rejected"}:
            self.log("feedback", id=sent.id, correct=verdict, answers=sent.answers, **further, **notes)
        return verdict

    def add_examples(self, samples: Sequence[Sample]) -> None:
        """Take labelled samples that were never served. The next update learns from them as from errors."""
        for sample in samples:
            feedback = Feedback(
                answers=sample.answers,
                scorer=sample.scorer,
                query=sample.query,
                rejected=sample.rejected,
                verdict=False,
            )
            self._unserved.append(self._pending(feedback))
        self.log("examples", count=len(samples))

    def end_episode(self) -> Release | None:
        """Release the update whose lag is over, if any, and ask the triggers about the next."""
        release = self._end_update()
        self._pass_on_feedback(ranks_are_free=self._update is None)
        if not self._schedule.lag:
            self.begin_update()
            release = self._end_update()
        self.episode += 1
        return release

    def begin_update(self) -> GatedUpdate | None:
        """Return the update that the last episode decided on, if any.

        The caller may have the ranks work on it meanwhile. What is left is done once its lag is over.
        """
        backlog = self._schedule.backlog
        if backlog.decided is None:
            return None
        self._update = self._new_update(backlog.decided, backlog.training)
        backlog.decided = None
        episode = self._update.episode
        self.log("update", errors=len(episode.errors), successes=len(episode.successes))
        return self._update

    def go_live(self, version: Version) -> None:
        """Have this version answer from now on."""
        self.live = version
        self._publish(version)

    def roll_back(self, version: Version, released_in: int) -> None:
        """End an episode by going back to an earlier version, to which the caller then takes the ranks.

        All feedback that this version has not learned is set aside, that of an update under way included.
        """
        before, after = self.live.number, version.number
        self.go_live(version)
        self._update = None
        regained = self.learned_only_by(after, other=before)
        self.log("restore", version=after, released_in=released_in, learned=regained)
        self._pass_on_feedback(ranks_are_free=False)
        ids = [*self.learned_only_by(before, other=after), *ids_of(self._schedule.clear())]
        self._set_aside(ids, f"version {after} was restored")
        self.episode += 1

    def lineage(self) -> Lineage:
        """Return the lineage of the version that an update has made, or else of the live one."""
        number, update = self.live.number, self._update
        if update and update.outcome and update.outcome.candidate:
            learned = [entry for entry in update.entries if entry.row not in update.outcome.left_out]
            return Lineage(self._newest + 1, parent=number, learned=ids_of(learned))
        parent = self._branches.get(number, number - 1) if number else None
        return Lineage(number, parent, learned=self.inbox.learned_by({number}))

    def descends_from(self, version: int) -> bool:
        """Tell whether the live version is this one, or was trained from it."""
        line = ancestors(self.live.number, self._branches)
        return next(number for number in line if number <= version) == version

    def learned_only_by(self, version: int, other: int) -> list[int]:
        """Return the ids of the replies whose feedback one version has learned, and another has not."""
        line = set(ancestors(version, self._branches))
        return self.inbox.learned_by(line.difference(ancestors(other, self._branches)))

    def log(self, event: str, **fields: Any) -> None:
        """Add an event to the log."""
        self._events.append({"event": event, "episode": self.episode, **fields})

    def take_events(self) -> list[Event]:
        """Return the events since the last call, for the caller to store."""
        events, self._events = self._events, []
        return events

    def state(self) -> DeploymentState | None:
        """Return its state after `end_episode`, or None while the ranks still train."""
        if self._update:
            return None
        return DeploymentState(
            episode=self.episode - 1,
            served=self.served,
            version=self.live.number,
            backlog=self._schedule.backlog,
            newest=self._newest,
            surplus=self.inbox.surplus,
            branches=dict(self._branches),
        )

    def resume(self, state: DeploymentState, events: Iterable[Event]) -> None:
        """Go on from a state, once the ranks hold its version.

        Args:
            state: What `state` returned.
            events: Events of the log. Those from before the state tell of the replies that can still get
                feedback, and those after it are applied again.
        """
        if state.version:
            call = self._ranks.call
            version = self.live.successor(
                borrowed_weights(self._ranks), call(Rank.responders), call(Rank.task_state)
            )
            self.go_live(replace(version, number=state.version))
        self.episode, self.served = state.episode + 1, state.served
        self._newest, self._branches = max(state.newest, state.version), dict(state.branches)
        self._schedule.load(state.backlog)
        self.inbox.surplus = state.surplus
        for event in events:
            while self.episode < event["episode"]:
                self.end_episode()
            self._apply(event, is_new=event["episode"] > state.episode)
        self._events.clear()

    def _apply(self, event: Event, is_new: bool) -> None:
        match event["event"]:
            case "query" if is_new:
                reply = reply_of(event)
                self.record_reply(reply.query, reply.answer, reply.version)
            case "query":
                self.inbox.replies[event["id"]] = reply_of(event)
            case "feedback" if is_new:
                self.feedback(feedback_of(event))
            case "feedback":
                self.inbox.remember(feedback_of(event))
            case "release":
                self.inbox.note_learned(event.get("learned", ()), event["version"])
            case "set_aside":
                self.inbox.note_set_aside(event["ids"])

    def _interpreted(self, sent: Feedback) -> Feedback:
        """Return feedback with its query and its reply, and with what it means."""
        served, judge = self.inbox.replies[sent.id], self.live.task.judge

        def is_correct(text: str, answers: Sequence[str]) -> bool | None:
            return judge.verdicts([Case(served.query, text, tuple(answers), sent.scorer)])[0]

        seen = served.answer.text if sent.about is None else sent.about
        feedback = replace(
            sent,
            query=served.query,
            reply=str(served.answer.text),
            is_cut=sent.is_cut or isinstance(seen, Unfinished),
            version=served.version,
        )
        return interpret(feedback, is_correct)

    def _pending(self, feedback: Feedback) -> Pending:
        if feedback.query is None or feedback.answers is None:
            return Pending(feedback)
        return Pending(feedback, self.live.task.example(feedback.query, feedback.answers, feedback.scorer))

    def _pass_on_feedback(self, ranks_are_free: bool) -> None:
        arrived, self._unserved = [*self._unserved, *self.inbox.take()], []
        contradicted = self._schedule.receive_feedback(self.episode, arrived, ranks_are_free)
        self._set_aside(contradicted, "feedback on another reply to the same query contradicts it")

    def _end_update(self) -> Release | None:
        update = self._update
        if update is None or self.episode < update.episode.number + self._schedule.lag:
            return None
        self._update = None
        attempt = update.outcome or update.run(self._ranks, self.live)
        entries = self._schedule.backlog.training
        set_aside = self._schedule.settle(attempt.left_out)
        if attempt.refusal:
            self.log("refusal", reason=attempt.refusal)
        elif attempt.candidate:
            learned = [entry for entry in entries if entry.row not in attempt.left_out]
            self._release(attempt.candidate, self._unrevised(learned))
        self._set_aside(
            self._unrevised(set_aside),
            f"no update passed with it, the last for this reason: {attempt.objection}",
        )
        return Release(
            episode=update.episode.number,
            ended=self.episode,
            errors=len(update.episode.errors),
            update=attempt.update,
            version=self.live.number,
            gate=attempt.gate,
            refusal=attempt.refusal,
            retried=max((entry.refusals for entry in entries if entry.example), default=0),
            left_out=sum(row in attempt.left_out for row in update.episode.errors),
            set_aside=sum(entry.is_error for entry in set_aside),
            kl=attempt.kl,
        )

    def _release(self, candidate: Version, learned: list[int]) -> None:
        parent = self.live.number
        self._newest += 1
        if parent != self._newest - 1:
            self._branches[self._newest] = parent
        # In the live module, the replies that are being written can go on.
        module = self.live.module if candidate.has_weights_of(self.live) else candidate.module
        self.go_live(replace(candidate, task=self.live.task, module=module, number=self._newest))
        self.inbox.note_learned(learned, self._newest)
        self.log("release", version=self._newest, parent=parent, learned=learned)

    def _unrevised(self, entries: Sequence[Pending]) -> list[int]:
        """Return the ids of this feedback, but for that which has been replaced while the ranks trained."""
        return [id for id in ids_of(entries) if id not in self.inbox.arrived]

    def _set_aside(self, ids: Sequence[int], reason: str) -> None:
        if ids:
            ids = sorted(set(ids))
            self.inbox.note_set_aside(ids)
            self.log("set_aside", ids=ids, reason=reason, feedback=self.inbox.for_review(ids))
