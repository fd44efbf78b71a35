"""An actor that only answers, for a server with several replicas. Losing it loses nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cluster.plugins import blaming
from cluster.process.arithmetic import Backend, prepare_process, return_freed_memory, using_backend
from cluster.process.memory import noticing_full_memory
from cluster.rank import threads_of
from sim.runtime.deployment.answering import Requests, Results
from sim.runtime.deployment.router import Canary, Router
from sim.runtime.versions.store import StoredVersion
from sim.runtime.versions.version import Version
from sim.tasks.base import Task


@dataclass(frozen=True)
class Assignment:
    """A version that replicas answer with."""

    number: int
    stored: StoredVersion
    share: float = 1.0


class ReplicaActor:
    """It answers with the versions that it was last given.

    Args:
        cores: The cores of a rank, of which it uses half.
        on_gpu: Whether it answers on a GPU.
    """

    def __init__(self, cores: int, on_gpu: bool) -> None:
        self._cores, self._device = cores, "cuda" if on_gpu else "cpu"

    def ping(self) -> None:
        """Do nothing, which shows that the process is alive."""

    def start(self, task: Task, classes: list[type], matmul: Backend, batch_tokens: int) -> None:
        """Load f_0. `classes` are the user's own, which are blamed for errors in them."""
        self._classes, self._matmul = classes, matmul
        prepare_process(threads_of(self._cores, shared=True))
        with self._working():
            self._router = Router(Version.initial(task, self._device, batch_tokens), self._working)

    def switch_to(self, live: Assignment, canary: Assignment | None) -> None:
        """Answer with these versions from now on."""
        with self._working():
            version = live.stored.over(self._router.live.version, live.number)
            on_trial = Canary(canary.stored.over(version, canary.number), canary.share) if canary else None
            self._router.switch_to(version, on_trial)
        return_freed_memory()

    def advance(self, requests: Requests) -> Results:
        """Take new requests, and return the results so far, which have no ids yet."""
        return self._router.advance(requests)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._classes), noticing_full_memory(), using_backend(self._matmul):
            yield
