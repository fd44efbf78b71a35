"""The serving actor of a live server, whose deployment trains and judges beside its answers."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from cluster.arithmetic import prepare_process
from cluster.handles import Handle
from cluster.rank import Rank, threads_of
from sim.core.samples import Feedback, Reply, Sample, Unfinished
from sim.data.logs.events import Event, feedback_of, reply_of
from sim.data.logs.parser import verdict
from sim.results.activity import QUOTED_CHARACTERS
from sim.runtime.deployment import Deployment, DeploymentState
from sim.runtime.gate import Gate
from sim.runtime.inbox import LiveInbox
from sim.runtime.requests import Completion, FeedbackRequest, QueryRequest, Receipt, Rejection
from sim.runtime.schedule import Backlog, Schedule
from sim.runtime.server import Server
from sim.runtime.stored import StoredVersion
from sim.runtime.updater import BackgroundUpdater
from sim.runtime.version import Version


class LiveServer(Server):
    """It passes clients' requests on to the deployment. Each call that has events returns them too."""

    is_simulated = False
    _shares_cores: bool | None = None

    def complete(self, requests: Sequence[QueryRequest]) -> tuple[list[Completion | Rejection], list[Event]]:
        """Answer a batch with one version. A query on which that fails takes no other with it."""
        try:
            with self._working():
                task = self._deployment.live.task
                samples = [task.fit_live(Sample(**vars(each.query), judged=False)) for each in requests]
                replies = self._deployment.answer([sample.query for sample in samples])
                completions = list(map(self._completion, requests, samples, replies))
        except Exception as error:
            if len(requests) == 1:
                return [_failed("answer this query", error)], self._take_events()
            earlier, alone = self._take_events(), [self.complete([each]) for each in requests]
            return [own for (own,), _ in alone], earlier + [event for _, events in alone for event in events]
        return [*completions], self._take_events()

    def receive(self, requests: Sequence[FeedbackRequest]) -> tuple[list[Receipt | Rejection], list[Event]]:
        """Pass on feedback."""
        results: list[Receipt | Rejection] = []
        for request in requests:
            try:
                with self._working():
                    results.append(self._receive(request))
            except Exception as error:
                results.append(_failed("take this feedback", error))
        return results, self._take_events()

    def ping(self) -> None:
        """Do nothing, which shows that the process is alive."""

    def prepare_update(self) -> list[Event]:
        """Make any update that has been decided on ready for `train`. Without one, there are no events."""
        is_updating = self._deployment.begin_update()
        if is_updating != self._shares_cores:  # While the ranks rest, answers may have all cores.
            self._shares_cores = is_updating
            prepare_process(threads_of(self._cores, is_updating))
        return self._take_events()

    def train(self, ranks: Handle[Rank]) -> None:
        """Start that update on these ranks, or start it again, without waiting for it."""
        self._updater.start(ranks)

    def is_accepted(self) -> bool | None:
        """Tell whether the ranks keep that update, or return None while it lasts. Raise if it has failed."""
        return self._updater.is_accepted()

    def give_up(self, reason: str) -> None:
        """Have the next `poll` treat that update as refused."""
        self._updater.give_up(reason)

    def roll_back(self, stored: StoredVersion, number: int, released_in: int) -> list[Event]:
        """End the episode by going back to a stored version."""
        with self._working():
            self._deployment.roll_back(stored.over(self._deployment.live, number), released_in)
        return self._take_events()

    def state(self) -> DeploymentState | None:
        state = super().state()
        return state and replace(state, known={})

    def expire(self, first: int) -> None:
        """Forget the replies before the one with the id `first`, and the answers that are kept for reuse."""
        self._inbox.expire(first)
        self._deployment.known = {}

    def recover(self, state: DeploymentState, events: Sequence[Event]) -> int:
        """Go on from `state` and the log's newest events, and return the episode that is under way."""
        deployment = self._deployment
        self.restore(state, [])
        with self._working():
            for event in events:
                while deployment.episode < event["episode"]:
                    deployment.poll()
                is_in_state = event["episode"] <= state.episode
                if event["event"] == "query":
                    (self._inbox.remember_reply if is_in_state else deployment.admit)(reply_of(event))
                elif event["event"] == "feedback":
                    (self._inbox.remember if is_in_state else deployment.feedback)(feedback_of(event))
        self._events.clear()
        return deployment.episode

    def _deploy(self, first: Version, gate: Gate | None) -> Deployment:
        self._updater = BackgroundUpdater(self._ranks, gate, first.task, self._working)
        self._inbox, schedule = LiveInbox(), Schedule(self._resolved, Backlog())
        live = replace(first, task=deepcopy(first.task))
        return Deployment(live, self._updater, schedule, self._inbox, self._events.append)

    def _completion(self, request: QueryRequest, sample: Sample, reply: Reply) -> Completion:
        task, whole = self._deployment.live.task, reply.answer.text
        stopped = whole[: min((whole.index(stop) for stop in request.stop if stop in whole), default=None)]
        text, tokens = task.clipped(stopped, request.max_tokens)
        is_cut = text != stopped or (stopped == whole and isinstance(whole, Unfinished))
        usage = task.query_length(reply.query), tokens
        return Completion(reply.id, reply.version, str(text), *usage, is_cut, sample.shortened)

    def _receive(self, request: FeedbackRequest) -> Receipt | Rejection:
        if (reply := self._inbox.replies.get(request.id)) is None:
            if request.id < self._deployment.served:
                return Rejection("expired", "That reply is too old to get feedback.", "id")
            return Rejection("not_found", "No reply of this server has that id.", "id")
        text, feedback = reply.answer.text, Feedback(reply.id, correct=request.correct)
        if request.answer is not None and (answers := verdict((request.answer,), request.correct, text)[1]):
            sample = Sample(**vars(reply.query), answers=answers)
            live = self._deployment.live
            feedback = Feedback(reply.id, answers := live.task.fit_live(sample).answers)
            try:
                live.task.check_answers(live.module, answers)
            except ValueError as error:
                return Rejection("invalid_request", f"'answer' cannot be used: {error}.", "answer")
        is_revision = self._inbox.has_heard(reply.id)
        if (correct := self._deployment.feedback(feedback)) is not None:
            quoted = {"question": reply.query.question[:QUOTED_CHARACTERS], "reply": text[:QUOTED_CHARACTERS]}
            self._events[-1] |= quoted | {"revises": is_revision}
        return Receipt(correct)


def _failed(action: str, error: Exception) -> Rejection:
    return Rejection("failed", f"The server could not {action}: {error}")
