"""The coordinator of a deployment: its log, its feedback and its releases."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from cluster.handles import Handle
from cluster.rank import Rank
from cluster.ranks import borrowed_weights
from sim.config.schema import GateConfig
from sim.core.errors import InputError
from sim.core.samples import Reply, Sample, Unfinished
from sim.data.logs.events import Event, feedback_of, further_feedback, query_fields, reply_of
from sim.runtime.deployment.corrections import Correction, still_standing, with_learned
from sim.runtime.deployment.inbox import Inbox
from sim.runtime.deployment.marks import Marks, Verdicts
from sim.runtime.deployment.router import Canary
from sim.runtime.deployment.schedule import Pending, Schedule, ids_of
from sim.runtime.deployment.state import DeploymentState, Release, ancestors
from sim.runtime.deployment.trial import Trial
from sim.runtime.deployment.update import Checks, GatedUpdate
from sim.runtime.versions.store import Lineage
from sim.runtime.versions.version import Version
from sim.scorers.base import Case
from strategies import Feedback
from strategies.feedback import interpret


class Deployment:
    """It logs replies, gathers their feedback, and releases new versions through the gate.

    Args:
        live: The first version.
        ranks: The trainer, started on that version.
        schedule: The feedback that waits, and the triggers.
        inbox: The replies that feedback may come for.
        checks: What each update is put through.
        rules: The `gate` section of the config.
        publish: Gets the live version and any canary whenever they change, for the replicas that answer.
        undo: Takes the ranks back to before their last update, whose version its trial has rejected.
    """

    def __init__(
        self,
        live: Version,
        ranks: Handle[Rank],
        schedule: Schedule,
        inbox: Inbox,
        checks: Checks,
        rules: GateConfig,
        publish: Callable[[Version, Canary | None], None],
        undo: Callable[[], None],
    ) -> None:
        self.live, self.inbox = live, inbox
        self._ranks, self._schedule = ranks, schedule
        self._checks, self._rules, self._publish, self._undo = checks, rules, publish, undo
        self.episode = 1
        self.served = 0
        self.is_paused = False
        self.candidate: Version | None = None
        """The version on trial, if there is one."""
        self.trial: Trial | None = None
        self._tried: Release | None = None
        self._newest = 0
        self._branches: dict[int, int] = {}
        self._corrections: list[Correction] = []
        self._verdicts: Verdicts = {}
        self._unserved: list[Pending] = []
        self._update: GatedUpdate | None = None
        self._events: list[Event] = []

    @property
    def head(self) -> Version:
        """The version that the ranks hold between updates: the one on trial, or else the live one."""
        return self.candidate or self.live

    @property
    def unlearned(self) -> list[Pending]:
        """The feedback that the next update will get."""
        return [*self._schedule.backlog.waiting, *self.inbox.arrived.values()]

    def record_reply(self, reply: Reply) -> Reply:
        """Log a reply to a user, and return it with the id under which its feedback can come."""
        reply = replace(reply, id=self.served)
        self.log("query", **query_fields(reply))
        reply = replace(
            reply, query=replace(reply.query, sampling=None), answer=replace(reply.answer, tokens=())
        )
        self.inbox.add(reply)
        self.served += 1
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
        further = further_feedback(sent)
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

    def withdraw(self, ids: Sequence[int]) -> None:
        """Note that the feedback on these replies, which no update is to get, has been withdrawn."""
        self.inbox.note_set_aside(ids)
        for id in ids:
            self.log("withdrawal", id=id)

    def pause(self, is_paused: bool) -> None:
        """Decide on no more updates, or go on. Feedback waits meanwhile."""
        self.is_paused = is_paused
        self.log("pause", paused=is_paused)

    def end_episode(self, may_end_trial: bool = True) -> Release | None:
        """Release the update whose lag or trial is over, if any, and ask the triggers about the next."""
        arrived, lag = self._take_feedback(), self._schedule.lag
        was_on_trial = self.trial is not None
        release = self._end_trial(arrived, may_end_trial) if was_on_trial else self._end_update(arrived)
        is_busy = self._update or self.trial or self._schedule.backlog.decided is not None
        # Without a lag, the next update would end in the same episode as the trial.
        self._pass_on(arrived, ranks_are_free=not (is_busy or self.is_paused or (was_on_trial and not lag)))
        if not lag and self.begin_update():
            release = self._end_update(())
        self.episode += 1
        return release

    def begin_update(self) -> GatedUpdate | None:
        """Return the update that the last episode decided on, if any.

        The caller may have the ranks work on it meanwhile. What is left is done once its lag is over.
        """
        backlog = self._schedule.backlog
        if backlog.decided is None:
            return None
        corrections = [entry.sample for entry in still_standing(self._corrections, backlog.training)]
        self._update = GatedUpdate(
            backlog.decided, backlog.training, self._checks, corrections, self._verdicts
        )
        backlog.decided = None
        episode = self._update.episode
        self.log("update", errors=len(episode.errors), successes=len(episode.successes))
        return self._update

    def go_live(self, version: Version, candidate: Version | None = None) -> None:
        """Have this version answer from now on, with the `candidate` of the trial under way, or end that."""
        self.live, self.candidate, self._verdicts = version, candidate, {}
        self.trial = trial = self.trial if candidate else None
        self._publish(
            version, Canary(candidate, trial.share) if candidate and trial and trial.share else None
        )

    def roll_back(self, version: Version, released_in: int) -> None:
        """End an episode by going back to an earlier version, to which the caller then takes the ranks.

        All feedback that this version has not learned is set aside, that of an update under way included.
        """
        before, after = self.head.number, version.number
        self.go_live(version)
        self._drop_undone_corrections()
        self._update = None
        regained = self.learned_only_by(after, other=before)
        self.log("restore", version=after, released_in=released_in, learned=regained)
        self._pass_on(self._take_feedback(), ranks_are_free=False)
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
        """Tell whether the live version, or one on trial, is this one or was trained from it."""
        line = ancestors(self.head.number, self._branches)
        return next(number for number in line if number <= version) == version

    def learned_only_by(self, version: int, other: int) -> list[int]:
        """Return the ids of the replies whose feedback one version has learned, and another has not."""
        known = set(self.inbox.learned_by(set(ancestors(other, self._branches))))
        return [
            id for id in self.inbox.learned_by(set(ancestors(version, self._branches))) if id not in known
        ]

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
            corrections=list(self._corrections),
            trial=deepcopy(self.trial),
            is_paused=self.is_paused,
        )

    def resume(self, state: DeploymentState, events: Iterable[Event], live: Version | None = None) -> None:
        """Go on from a state, once the ranks hold its version.

        Args:
            state: What `state` returned.
            events: Events of the log. Those from before the state tell of the replies that can still get
                feedback, and those after it are applied again.
            live: The live version, if the ranks hold one that is on trial.
        """
        self.trial = deepcopy(state.trial)
        if state.version or state.trial:
            call = self._ranks.call
            version = self.live.successor(
                borrowed_weights(self._ranks), call(Rank.responders), call(Rank.task_state)
            )
            if live and state.trial:
                self.go_live(live, candidate=replace(version, number=state.trial.version))
            else:
                self.go_live(replace(version, number=state.version))
        self._corrections, self.is_paused = list(state.corrections), state.is_paused
        self.episode, self.served = state.episode + 1, state.served
        self._newest, self._branches = max(state.newest, state.version), dict(state.branches)
        self._schedule.load(state.backlog)
        self.inbox.surplus = state.surplus
        erased: set[int] = set()
        for event in events:
            while self.episode < event["episode"]:
                self.end_episode(may_end_trial=False)  # Its end would have been saved.
            self._apply(event, is_new=event["episode"] > state.episode)
            erased.update([event["id"]] if event.get("erased") else [])
        self.inbox.drop(erased)
        self._events.clear()

    def _apply(self, event: Event, is_new: bool) -> None:
        match event["event"]:
            case "query" if is_new:
                self.record_reply(reply_of(event))
            case "query":
                self.inbox.recall(reply_of(event))
            case "pause" if is_new:
                self.is_paused = event["paused"]
            case "feedback" if is_new:
                self.feedback(feedback_of(event))
            case "feedback":
                self.inbox.remember(feedback_of(event))
            case "held":
                self.inbox.held[event["id"]] = feedback_of(event)
            case "withdrawal":
                self.inbox.note_set_aside([event["id"]])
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

    def _take_feedback(self) -> list[Pending]:
        arrived, self._unserved = [*self._unserved, *self.inbox.take()], []
        return arrived

    def _pass_on(self, arrived: Sequence[Pending], ranks_are_free: bool) -> None:
        contradicted = self._schedule.receive_feedback(self.episode, arrived, ranks_are_free)
        self._set_aside(contradicted, "feedback on another reply to the same query contradicts it")

    def _end_update(self, arrived: Sequence[Pending]) -> Release | None:
        update = self._update
        if update is None or self.episode < update.episode.number + self._schedule.lag:
            return None
        self._update = None
        attempt = update.outcome or update.run(self._ranks, self.live)
        entries = self._schedule.backlog.training
        set_aside = self._schedule.settle(attempt.left_out)
        learned = [entry for entry in entries if entry.row not in attempt.left_out]
        revised = _revised(arrived)
        ids = [id for id in ids_of(learned) if id not in revised]
        if attempt.refusal:
            self.log("refusal", reason=attempt.refusal)
        elif attempt.candidate:
            self._release(attempt.candidate, ids)
            self._corrections = with_learned(
                self._corrections, learned, self._newest, self._rules.corrections
            )
            self._verdicts = {} if self.trial else attempt.verdicts
        self._set_aside(
            [id for id in ids_of(set_aside) if id not in revised],
            f"no update passed with it, the last for this reason: {attempt.objection}",
        )
        self._tried = Release(
            episode=update.episode.number,
            ended=self.episode,
            errors=len(update.episode.errors),
            update=attempt.update,
            version=self.head.number,
            gate=attempt.gate,
            refusal=attempt.refusal,
            retried=max((entry.refusals for entry in entries if entry.example), default=0),
            left_out=sum(row in attempt.left_out for row in update.episode.errors),
            set_aside=sum(entry.is_error for entry in set_aside),
            kl=attempt.kl,
            worth=attempt.worth,
            learned=ids,
            trial="begun" if self.trial else None,
        )
        return self._tried

    def _release(self, candidate: Version, learned: list[int]) -> None:
        parent, rules = self.live.number, self._rules
        self._newest += 1
        if parent != self._newest - 1:
            self._branches[self._newest] = parent
        # In the live module, the replies that are being written can go on.
        module = self.live.module if candidate.has_weights_of(self.live) else candidate.module
        version = replace(candidate, task=self.live.task, module=module, number=self._newest)
        self.inbox.note_learned(learned, self._newest)
        self.log("release", version=self._newest, parent=parent, learned=learned)
        if rules.trial and self.episode < self._schedule.last_episode:
            self.trial = Trial(
                version.number, self.served, rules.canary_share if rules.trial == "canary" else 0
            )
            self.go_live(self.live, candidate=version)
            self.log("trial", version=version.number, share=self.trial.share)
        else:
            self.go_live(version)

    def _end_trial(self, arrived: Sequence[Pending], may_end: bool) -> Release | None:
        trial, candidate, release = self.trial, self.candidate, self._tried
        assert trial and candidate, "a trial is under way"
        trial.observe(arrived, Marks(candidate))
        verdict = trial.verdict(self._rules, self.served, self.episode >= self._schedule.last_episode)
        if not (verdict and may_end):
            return None
        self.log(
            "promotion" if verdict.is_promoted else "rejection", version=trial.version, reason=verdict.reason
        )
        self.go_live(candidate if verdict.is_promoted else self.live)
        if release:  # There is none if the trial began before a resume.
            release = replace(release, ended=self.episode, version=self.live.number, trial="ended")
        if verdict.is_promoted:
            return release
        self._undo()
        self._drop_undone_corrections()
        revised = _revised(arrived)
        ids = [id for id in self.inbox.learned_by({trial.version}) if id not in revised]
        self._set_aside(ids, f"version {trial.version} learned it, and {verdict.reason}")
        if release is None:
            return None
        lost = release.set_aside + release.errors - release.left_out
        return replace(release, refusal=verdict.reason, left_out=release.errors, set_aside=lost)

    def _drop_undone_corrections(self) -> None:
        line = set(ancestors(self.live.number, self._branches))
        self._corrections = [entry for entry in self._corrections if entry.version in line]

    def _set_aside(self, ids: Sequence[int], reason: str) -> None:
        if ids:
            ids = sorted(set(ids))
            self.inbox.note_set_aside(ids)
            self.log("set_aside", ids=ids, reason=reason, feedback=self.inbox.for_review(ids))


def _revised(arrived: Sequence[Pending]) -> set[int]:
    """Return the ids of the replies whose earlier feedback, if they had any, an episode has replaced."""
    return {entry.feedback.id for entry in arrived if not entry.feedback.is_empty}
