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
from sim.core.samples import Feedback, Reply, Sample
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.deployment import Deployment, DeploymentState, Event, Release
from sim.runtime.export import save_version
from sim.runtime.gate import Gate
from sim.runtime.schedule import Backlog, Schedule
from sim.runtime.version import Version
from sim.tasks.base import Task
from strategies import Answer, Query


@dataclass(frozen=True)
class ServerSpec:
    """Everything that the server needs to know of a run."""

    resolved: ResolvedConfig
    task: Task
    matmul: Backend
    gate_samples: Mapping[str, Sequence[Sample]]
    known: Mapping[str, Answer]
    """f_0's answers, from another run."""


class Server:
    """It passes calls on to the deployment, and keeps its events until the driver fetches them."""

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
        """Begin a new run, with f_0 as the live version."""
        self._resolved, self._matmul, config = spec.resolved, spec.matmul, spec.resolved.config
        self._events: list[Event] = []
        if vars(self).pop("_deployment", None):  # Or the last run's models would stay beside the new one.
            gc.collect()
        prepare_process(threads_of(self._cores, spec.resolved.lag > 0))
        with self._working():
            first = Version.initial(spec.task, self._device, config.cluster.serve_tokens)
            gate = Gate(spec.gate_samples, first, config.gate) if config.gate.limits else None
            self._deployment = Deployment(
                first, ranks, Schedule(spec.resolved, Backlog()), gate, self._events.append
            )
        self._deployment.known = dict(spec.known)

    def answer(self, queries: Sequence[Query]) -> list[Reply]:
        with self._working():
            return self._deployment.answer(queries)

    def feedback(self, feedback: Sequence[Feedback], examples: Sequence[Sample]) -> int:
        """Pass on feedback and unserved examples, and return how many errors they report."""
        with self._working():
            if examples:
                self._deployment.add_examples(examples)
            return len(examples) + list(map(self._deployment.feedback, feedback)).count(False)

    def poll(self) -> tuple[Release | None, list[Event]]:
        """End an episode, and return the update that ended with it, if any, and the episode's events."""
        with self._working():
            release, events = self._deployment.poll(), list(self._events)
        self._events.clear()
        return release, events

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

    def export(self, folder: Folder, ranks: Handle[Rank]) -> None:
        """Write the live version, whose exact weights the `ranks` have, into folders within `folder`."""
        with self._working(), folder.receiving() as path:
            save_version(self._deployment.live, trained_weights(ranks), path)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._resolved.classes), noticing_full_memory(), using_backend(self._matmul):
            yield
