"""The serving actor: a thin shell around one run's `Deployment` at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.arithmetic import Backend, prepare_process, using_backend
from cluster.handles import Handle
from cluster.importing import import_at_once
from cluster.plugins import blaming
from cluster.rank import Rank, threads_of
from cluster.shipping import Files, pack
from sim.core.samples import Feedback, Reply, Sample
from sim.resolve.resolved import ResolvedConfig
from sim.results.directory import ADAPTER, MODEL
from sim.runtime.deployment import Deployment, DeploymentState, Event, Release
from sim.runtime.export import save_adapter, save_version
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

    def weight_shift(self) -> list[dict[str, Any]]:
        """Return how far each trainable tensor now is from f_0's."""
        live = self._deployment.live
        return [
            {
                "parameter": name,
                "size": initial.numel(),
                "initial_norm": initial.norm().item(),
                "shift_norm": (shift := live.module.get_parameter(name).cpu() - initial).norm().item(),
                "mean_shift": shift.abs().mean().item(),
            }
            for name, initial in live.task.pretrained.load_model().named_parameters()
            if initial.requires_grad
        ]

    def export(self) -> dict[str, Files]:
        """Return the files of the live version, by their folder in a run's directory."""
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            save_version(self._deployment.live, Path(scratch, MODEL))
            save_adapter(self._deployment.live, Path(scratch, ADAPTER))
            return {folder.name: pack(folder) for folder in Path(scratch).iterdir()}

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._resolved.classes), using_backend(self._matmul):
            yield
