"""The serving actor: one run's `Deployment` at a time, and the `Router` that answers for it."""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Concatenate

from cluster.folders import Folder
from cluster.handles import Handle, LocalHandle, P, R
from cluster.plugins import blaming
from cluster.process.arithmetic import Backend, prepare_process, return_freed_memory, using_backend
from cluster.process.importing import import_at_once
from cluster.process.memory import noticing_full_memory
from cluster.rank import Rank, threads_of
from cluster.ranks import trained_weights
from sim.core.samples import Reply, Sample, query_key
from sim.data.logs.events import Event, feedback_of, reply_of
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.activity import MOST_SET_ASIDE
from sim.runtime.deployment.answering import Requests, Results
from sim.runtime.deployment.coordinator import Deployment
from sim.runtime.deployment.drift import Drift
from sim.runtime.deployment.gate import Gate
from sim.runtime.deployment.inbox import Inbox
from sim.runtime.deployment.marks import Marks
from sim.runtime.deployment.router import Router
from sim.runtime.deployment.schedule import MOST_WAITING, Schedule
from sim.runtime.deployment.screen import Screen
from sim.runtime.deployment.state import DeploymentState, Release
from sim.runtime.deployment.trial import Trial
from sim.runtime.deployment.update import Checks, GatedUpdate
from sim.runtime.requests import Completion, FeedbackRequest, Receipt, Rejection
from sim.runtime.versions.export import save_version
from sim.runtime.versions.store import Lineage, StoredVersion
from sim.runtime.versions.version import Version
from sim.tasks.base import Task
from strategies import Answer, Feedback, Query
from strategies.feedback import UNSERVED


@dataclass(frozen=True)
class ServerSpec:
    """Everything that the server needs to know of a run."""

    resolved: ResolvedConfig
    task: Task
    matmul: Backend
    gate_samples: Mapping[str, Sequence[Sample]]
    known: Mapping[str, Answer]
    """f_0's answers, from another run."""
    first: StoredVersion | None = None
    """The version to start from, or None for f_0."""
    drift_samples: Sequence[Sample] = ()
    """The held-out queries on which each version's KL from the first is measured."""


class Server:
    """It takes a driver's calls, for a simulator or for HTTP clients, and passes them on.

    Args:
        cores: The cores that it shares with the first rank.
        on_gpu: Whether it answers on a GPU.
    """

    def __init__(self, cores: int, on_gpu: bool) -> None:
        self._cores, self._device = cores, "cuda" if on_gpu else "cpu"
        self._thread = ThreadPoolExecutor(1, "update")
        self._hosted_rank = Rank(cores, on_gpu)

    def preload(self, module: str) -> None:
        import_at_once(module)

    def ping(self) -> None:
        """Do nothing, which shows that the process is alive."""

    def call_rank(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the trainer in this process, for a `HostedRank`."""
        return getattr(self._hosted_rank, method)(*args, **kwargs)

    def base_answers(
        self, task: Task, matmul: Backend, tokens: int, queries: Sequence[Query]
    ) -> list[Answer]:
        """Return f_0's answers, before any run has begun. `tokens` is the size of a batch."""
        prepare_process(self._cores)
        with blaming(task.classes), using_backend(matmul):
            return [answer for answer, _ in Version.initial(task, self._device, tokens).answer(queries)]

    def start(self, spec: ServerSpec, ranks: Handle[Rank]) -> None:
        """Begin a new run, with its first version as the live one. Start its trainer after this call."""
        resolved, config = spec.resolved, spec.resolved.config
        self._resolved, self._matmul = resolved, spec.matmul
        self._hosted_rank.close()
        self._ranks = self._nearest(ranks)
        self._marked: dict[int, tuple[Version, int]] = {}
        self._update: GatedUpdate | None = None
        self._update_task: Task | None = None
        self._twin: Version | None = None
        if hasattr(self, "_deployment"):  # Or the last run's models would stay beside the new one.
            del self._deployment, self._router
            gc.collect()
        self._shares_cores = resolved.lag > 0
        prepare_process(threads_of(self._cores, self._shares_cores))
        with self._working():
            base = Version.initial(spec.task, self._device, config.cluster.serve_tokens)
            first = spec.first.over(base, number=0) if spec.first else base
            self._router: Router = Router(first, self._working)
            # Live traffic has no end, and promises no feedback.
            self._deployment: Deployment = Deployment(
                first,
                self._ranks,
                Schedule(resolved, most_waiting=MOST_WAITING if resolved.is_live else None),
                Inbox(one_message_each=not resolved.is_live),
                _checks(spec, base, first),
                config.gate,
                publish=self._router.switch_to,
                # A server's driver takes the ranks back itself, since they may have been replaced.
                undo=(lambda: None) if resolved.is_serving else partial(self._ranks.call, Rank.undo),
            )
        if not spec.first:
            self._router.live.cache = dict(spec.known)

    # Queries

    def answer(self, queries: Sequence[Query]) -> list[Reply]:
        """Answer an episode's queries, while the ranks make any update that the last one decided on."""
        with self._working():
            # Not begun any sooner, so that there is a moment between two updates for a checkpoint.
            if update := self._deployment.begin_update():
                update.send_ahead(self._ranks)
            answers = self._router.answer(queries)
            return [
                self._deployment.record_reply(Reply(UNSERVED, query, answer, version, seconds))
                for query, (answer, version, seconds) in zip(queries, answers, strict=True)
            ]

    def complete(self, requests: Requests) -> tuple[Results, list[Event]]:
        """Go on answering clients' queries, these among them. Return the results so far, and the new events.

        Call it again, even without requests, for as long as a result is missing.
        """
        return self.record(self.advance(requests))

    def advance(self, requests: Requests) -> Results:
        """Do the first half of `complete`, whose results have no ids yet."""
        return self._router.advance(requests)

    def record(self, results: Results) -> tuple[Results, list[Event]]:
        """Log the replies among a replica's results. Return the results with their ids, and the events."""
        for key, result in results.items():
            if isinstance(result, Completion):
                answer = Answer(result.text, tokens=result.tokens)
                reply = Reply(
                    UNSERVED, result.query, answer, result.version, user=result.user, alias=result.alias
                )
                results[key] = replace(result, id=self._deployment.record_reply(reply).id)
        return results, self._deployment.take_events()

    def evaluate(self, queries: Sequence[Query], margins: bool = False) -> list[Answer]:
        """Answer queries that are no user's, and so get no id."""
        with self._working():
            return [answer for answer, _ in self._router.live.answer(queries, margins)]

    def cached_answers(self) -> dict[str, Answer]:
        """Return the live version's answers so far, by a hash of the query."""
        return self._router.live.cache

    # Feedback

    def feedback(self, feedback: Sequence[Feedback], examples: Sequence[Sample]) -> int:
        """Pass on feedback and unserved examples, and return how many errors they report."""
        with self._working():
            if examples:
                self._deployment.add_examples(examples)
            return len(examples) + list(map(self._deployment.feedback, feedback)).count(False)

    def know_labels(self, in_data: Mapping[str, str], approved: Sequence[str]) -> None:
        """Take the labels that need no approval: those of the operator's data, and those approved so far."""
        self._screen = Screen(self._resolved, in_data, list(approved))

    def receive(
        self, requests: Sequence[FeedbackRequest], held: Collection[int]
    ) -> tuple[list[Receipt | Rejection], list[Event]]:
        """Screen clients' feedback and pass it on. Return the results and the new events.

        Args:
            requests: The feedback.
            held: The ids of the replies whose feedback waits for the admin.
        """
        held = set(held)
        results: list[Receipt | Rejection] = []
        for request in requests:
            try:
                with self._working():
                    results.append(self._screen.receive(request, self._deployment, held))
            except Exception as error:
                results.append(Rejection("failed", f"The server could not take this feedback: {error}"))
        return results, self._deployment.take_events()

    # Episodes and updates

    def poll(self) -> tuple[Release | None, list[Event]]:
        """End an episode, and return the update that ended with it, if any, and the new events."""
        deployment, episode, release = self._deployment, self._deployment.episode, None
        with self._working():
            if episode in self._marked:
                deployment.roll_back(*self._marked.pop(episode))
                self._ranks.call(Rank.undo, episode)
            else:
                release = deployment.end_episode()
        return release, deployment.take_events()

    def pause(self, is_paused: bool) -> list[Event]:
        """Decide on no more updates, or go on, and return the new events."""
        self._deployment.pause(is_paused)
        return self._deployment.take_events()

    def trial(self) -> Trial | None:
        """Return the trial that is under way, if any."""
        return deepcopy(self._deployment.trial)

    def prepare_update(self) -> list[Event]:
        """Make any update that has been decided on ready for `train`. Without one, there are no events."""
        if self._update_task is None:  # Threads cannot share a task, and local ranks already use this one.
            live, candidate = self._deployment.live, self._deployment.candidate
            self._update_task, task = live.task, deepcopy(live.task)
            self._deployment.go_live(replace(live, task=task), candidate and replace(candidate, task=task))
        self._update = self._deployment.begin_update()
        # Not in `train`, which another thread may call during a pass. The copy would keep that pass's hooks.
        self._twin = self._deployment.live.twin(self._update_task) if self._update else None
        if bool(self._update) != self._shares_cores:  # While the ranks rest, answers may have all cores.
            self._shares_cores = bool(self._update)
            prepare_process(threads_of(self._cores, self._shares_cores))
            return_freed_memory()
        return self._deployment.take_events()

    def train(self, ranks: Handle[Rank]) -> None:
        """Make that update on these ranks in a second thread, or go on with it after a failure."""
        assert self._update and self._twin, "prepare_update comes first"
        self._training = self._thread.submit(self._train, self._update, self._nearest(ranks), self._twin)

    def is_accepted(self) -> bool | None:
        """Tell whether the ranks keep that update, or return None while it lasts. Raise if it has failed."""
        return self._training.result() if self._training.done() else None

    def note_failure(self, reason: str) -> bool:
        """Tell whether that update can go on with other feedback. If not, the next `poll` refuses it."""
        assert self._update, "prepare_update comes first"
        return self._update.note_failure(reason)

    # Going back

    def mark(self, episode: int) -> None:
        """See that a later episode ends by going back to the present version, with the ranks' state."""
        self._ranks.call(Rank.mark, episode)
        self._marked[episode] = self._deployment.head, self._deployment.episode - 1

    def expired_since(self, version: int, resent: Sequence[int] = ()) -> list[int]:
        """Return the ids of the expired replies that going back to this version lists, or has `resent`."""
        deployment = self._deployment
        undone = deployment.learned_only_by(deployment.head.number, other=version)
        return [id for id in (*undone[-MOST_SET_ASIDE:], *resent) if id not in deployment.inbox.replies]

    def roll_back(
        self, stored: StoredVersion, number: int, released_in: int, expired: Sequence[Event]
    ) -> list[Event]:
        """End the episode by going back to a stored version, and return the new events.

        Args:
            stored: The version.
            number: Its number.
            released_in: The episode with which it first went live.
            expired: The log's events about the replies that `expired_since` named.
        """
        deployment = self._deployment
        for event in expired:
            if event["event"] == "query":
                deployment.inbox.recall(reply_of(event))
            elif event["event"] == "feedback":
                deployment.inbox.heard[event["id"]] = feedback_of(event)
        with self._working():
            deployment.roll_back(stored.over(deployment.live, number), released_in)
        return deployment.take_events()

    # Saving and resuming

    def state(self) -> DeploymentState | None:
        """Return the deployment's state after a `poll`, or None while the ranks still train."""
        return self._deployment.state()

    def lineage(self) -> Lineage:
        """Return the lineage of the version that the ranks hold, which may have yet to go live."""
        return self._deployment.lineage()

    def resume(
        self,
        state: DeploymentState,
        events: Sequence[Event] = (),
        replies: Sequence[Reply] = (),
        lineage: Lineage | None = None,
        cached_answers: Mapping[str, Answer] | None = None,
        live: StoredVersion | None = None,
    ) -> int:
        """Go on from a state, once the ranks hold its version, and return the episode that is under way.

        Args:
            state: What `state` returned.
            events: The log's events, as `Deployment.resume` takes them.
            replies: Replies that feedback may still come for, and that those events lack.
            lineage: That of the live version, if those events lack its release.
            cached_answers: What `cached_answers` returned.
            live: The live version, if the ranks hold one that is on trial.
        """
        with self._working():
            version = live.over(self._deployment.live, state.version) if live else None
            self._deployment.resume(state, events, version)
        self._deployment.inbox.replies |= {reply.id: reply for reply in replies}
        if lineage:
            self._deployment.inbox.note_learned(lineage.learned, lineage.number)
        self._router.live.cache = dict(cached_answers or {})
        return self._deployment.episode

    def expire(self, first_recent: int, first_logged: int, unlearned: Collection[int]) -> None:
        """Forget old replies, as `Inbox.expire` does, and the cached answers."""
        self._deployment.inbox.expire(first_recent, first_logged, unlearned)
        self._router.live.cache = {}

    def withdraw(self, ids: Sequence[int]) -> list[Event]:
        """Do as `Deployment.withdraw`, and return the new events."""
        self._deployment.withdraw(ids)
        return self._deployment.take_events()

    def query_keys(self, ids: Sequence[int]) -> dict[int, str]:
        """Return a hash of the query of each of these replies that can still get feedback."""
        replies = self._deployment.inbox.replies
        return {id: query_key(replies[id].query) for id in ids if id in replies}

    def erase(self, ids: Collection[int], queries: Sequence[Query]) -> bool:
        """Forget these replies, and tell whether the live version still has an entry for a query."""
        self._deployment.inbox.drop(ids)
        self._router.live.cache = {}
        with self._working():
            return any(map(self._deployment.live.without, queries))

    def export(self, folder: Folder) -> None:
        """Write the live version, whose exact weights the ranks have, into folders within `folder`."""
        with self._working(), folder.receiving() as path:
            save_version(self._deployment.live, trained_weights(self._ranks), path)

    def _nearest(self, ranks: Handle[Rank]) -> Handle[Rank]:
        """Return a handle that does not lead through this actor, which would then wait for itself."""
        return LocalHandle(self._hosted_rank) if isinstance(ranks, HostedRank) else ranks

    def _train(self, update: GatedUpdate, ranks: Handle[Rank], live: Version) -> bool:
        with self._working():
            return not update.run(ranks, live).refusal

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._resolved.classes), noticing_full_memory(), using_backend(self._matmul):
            yield


def _checks(spec: ServerSpec, base: Version, first: Version) -> Checks:
    resolved, rules, of_first = spec.resolved, spec.resolved.config.gate, Marks(first)
    gate, questions = None, []
    if rules.limits:
        is_from_base = rules.reference == "base" and base is not first
        gate = Gate(spec.gate_samples, Marks(base) if is_from_base else of_first, rules)
        questions = [sample for samples in spec.gate_samples.values() for sample in samples]
    return Checks(
        gate,
        # Live traffic must be served whatever an update does.
        can_be_undone=resolved.is_live or rules.trial is not None,
        drift=Drift(spec.drift_samples, first) if spec.drift_samples else None,
        first=dict(zip(questions, of_first.right(questions), strict=True)) if resolved.is_serving else None,
    )


class HostedRank(Handle[Rank]):
    """The trainer of a strategy that changes no weights. It lives in the server's process, without ZeRO."""

    def __init__(self, server: Handle[Server]) -> None:
        self._server = server

    def submit(
        self, method: Callable[Concatenate[Rank, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], R]:
        return self._server.submit(Server.call_rank, method.__name__, *args, **kwargs)
