"""The serving actor: a thin shell around one run's `Deployment` at a time."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cluster.arithmetic import Backend, prepare_process, using_backend
from cluster.folders import Folder
from cluster.handles import Handle
from cluster.importing import import_at_once
from cluster.memory import noticing_full_memory
from cluster.plugins import blaming
from cluster.rank import Rank, threads_of
from cluster.ranks import trained_weights
from sim.core.samples import Reply, Sample
from sim.data.logs.events import Event
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.deployment import Deployment, DeploymentState, Release
from sim.runtime.export import save_version
from sim.runtime.gate import Gate
from sim.runtime.inbox import Inbox, LiveInbox
from sim.runtime.schedule import Backlog, Schedule
from sim.runtime.stored import StoredVersion
from sim.runtime.updater import Updater
from sim.runtime.version import Version
from sim.tasks.base import Task
from strategies import Answer, Feedback, Query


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


class Server:
    """It passes calls on to the deployment, and keeps its events until the driver fetches them."""

    is_simulated = True
    """Whether its queries come from a simulator."""

    def __init__(self, cores: int, on_gpu: bool) -> None:
        self._cores, self._device = cores, "cuda" if on_gpu else "cpu"

    def preload(self, module: str) -> None:
        import_at_once(module)

    def base_answers(
        self, task: Task, matmul: Backend, tokens: int, queries: Sequence[Query]
    ) -> list[Answer]:
        """Return f_0's answers, before any run has begun. `tokens` is the size of a batch."""
        prepare_process(self._cores)
        with blaming(task.classes), using_backend(matmul):
            return [answer for answer, _ in Version.initial(task, self._device, tokens).answer(queries)]

    def start(self, spec: ServerSpec, ranks: Handle[Rank]) -> None:
        """Begin a new run, with its first version as the live one."""
        self._resolved, self._matmul, config = spec.resolved, spec.matmul, spec.resolved.config
        self._ranks = ranks
        self._events: list[Event] = []
        self._marked: dict[int, tuple[Version, int]] = {}
        if vars(self).pop("_deployment", None):  # Or the last run's models would stay beside the new one.
            gc.collect()
        prepare_process(threads_of(self._cores, spec.resolved.lag > 0))
        with self._working():
            base = Version.initial(spec.task, self._device, config.cluster.serve_tokens)
            first = spec.first.over(base, number=0) if spec.first else base
            reference = base if config.gate.reference == "base" else first
            gate = Gate(spec.gate_samples, reference, config.gate) if config.gate.limits else None
            self._deployment = self._deploy(first, gate)
        self._deployment.known = {} if spec.first else dict(spec.known)

    def answer(self, queries: Sequence[Query]) -> list[Reply]:
        with self._working():
            return self._deployment.answer(queries)

    def feedback(self, feedback: Sequence[Feedback], examples: Sequence[Sample]) -> int:
        """Pass on feedback and unserved examples, and return how many errors they report."""
        with self._working():
            if examples:
                self._deployment.add_examples(examples)
            return len(examples) + list(map(self._deployment.feedback, feedback)).count(False)

    def mark(self, episode: int) -> None:
        """See that a later episode ends by going back to the present version, with the ranks' state."""
        self._ranks.call(Rank.mark, episode)
        self._marked[episode] = self._deployment.live, self._deployment.episode - 1

    def poll(self) -> tuple[Release | None, list[Event]]:
        """End an episode, and return the update that ended with it, if any, and the episode's events."""
        with self._working():
            if (episode := self._deployment.episode) not in self._marked:
                return self._deployment.poll(), self._take_events()
            self._deployment.roll_back(*self._marked.pop(episode))
            self._ranks.call(Rank.undo, episode)
            return None, self._take_events()

    def evaluate(self, queries: Sequence[Query], margins: bool = False) -> list[Answer]:
        with self._working():
            return [answer for answer, _ in self._deployment.evaluate(queries, margins)]

    def known(self) -> dict[str, Answer]:
        return self._deployment.known

    def state(self) -> DeploymentState | None:
        return self._deployment.state()

    def restore(self, state: DeploymentState, pending: Sequence[Reply]) -> None:
        with self._working():
            self._deployment.restore(state, Schedule(self._resolved, state.backlog), pending)

    def export(self, folder: Folder) -> None:
        """Write the live version, whose exact weights the ranks have, into folders within `folder`."""
        with self._working(), folder.receiving() as path:
            save_version(self._deployment.live, trained_weights(self._ranks), path)

    def _deploy(self, first: Version, gate: Gate | None) -> Deployment:
        is_live, schedule = self._resolved.is_live, Schedule(self._resolved, Backlog())
        inbox = LiveInbox() if is_live else Inbox()
        return Deployment(first, Updater(self._ranks, gate, is_live), schedule, inbox, self._events.append)

    def _take_events(self) -> list[Event]:
        events = list(self._events)
        self._events.clear()
        return events

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._resolved.classes), noticing_full_memory(), using_backend(self._matmul):
            yield
