"""A trainer rank. It outlives updates and runs, since its start takes many seconds."""

import gc
import time
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import torch

from cluster.errors import DivergedError
from cluster.folders import MESSAGE_BYTES, Folder
from cluster.plugins import blaming
from cluster.process.arithmetic import (
    Backend,
    chosen_backend,
    prepare_process,
    return_freed_memory,
    using_backend,
)
from cluster.process.memory import capacity, noticing_full_memory
from cluster.shipping import Stored, running_ray
from cluster.training import collectives
from cluster.training.learner import Weights
from cluster.training.snapshot import Encoder, Snapshot
from cluster.training.task import TrainableTask
from cluster.training.trainer import Trainer, TrainerSpec
from cluster.training.trainer_state import Savepoint, capture, encode_parts, restore
from cluster.training.weight_shift import weight_shift
from strategies import Episode, Example, Responder, Vector

Fishers = dict[str, Stored[Weights]]
"""Fishers of f_0, which runs on any ranks can share."""

Loan = Callable[[], torch.Tensor]
"""A function that returns a rank's tensor in the process that asked for it, if possible without a copy."""
LENT_BYTES = 2**29

SavedResponder = tuple[type[Responder], Snapshot]
"""A responder's class and a copy of its state, which its strategy can no longer change."""


@dataclass(frozen=True)
class EngineFacts:
    """The facts of how a run's ranks compute."""

    world_size: int
    zero_stage: int | None
    """The engine's ZeRO stage, or None if no engine was started."""
    device: str
    precision: str
    matmul: str
    threads: int
    nodes: list[str]
    """The start of the id of each rank's node."""


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did, and what it cost."""

    steps: int
    moved: bool
    """Whether the weights are new. A strategy may change them outside the loop's own `steps`."""
    seconds: float
    tokens: int
    diagnostics: dict[str, float]
    diverged: bool = False
    """Whether training diverged. Only an update that can be undone ends so; any other raises."""


def threads_of(cores: int, shared: bool) -> int:
    """Return the threads of a rank or the server: half of the cores, if the two work at once."""
    return max(1, cores // 2) if shared else cores


def save_responder(responder: Responder) -> SavedResponder:
    """Return a responder as it travels and is stored."""
    encoder = Encoder()
    tree = encoder.attributes(responder.state(), type(responder).__name__)
    return type(responder), Snapshot(tree, encoder.tensors)


def same_responders(first: Sequence[SavedResponder], second: Sequence[SavedResponder]) -> bool:
    """Tell whether both are the same responders, in the same states."""
    return len(first) == len(second) and all(
        kind.__qualname__ == other_kind.__qualname__ and state.equals(other)
        for (kind, state), (other_kind, other) in zip(first, second, strict=True)
    )


class Rank:
    """One of a run's trainers. If a part trains weights, torch's process group must exist before `start`."""

    def __init__(self, threads: int, on_gpu: bool) -> None:
        self._threads, self._on_gpu = threads, on_gpu
        ray = running_ray()
        self.node = ray.get_runtime_context().get_node_id()[:8] if ray else "local"
        self._trainer: Trainer | None = None
        self._savepoints: dict[int | None, Savepoint] = {}
        """The marked states by their keys, and under None the one before the last update."""
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Fishers are only read.

    def backend(self, wanted: Backend | Literal["auto"]) -> Backend:
        """Return what `cluster.matmul` comes to on this node."""
        return chosen_backend(wanted, self._on_gpu)

    def capacity(self) -> tuple[str, int, int]:
        """Return this rank's device, the bytes of memory that it has, and how many ranks share those."""
        if self._on_gpu:
            return "cuda", capacity(True), 1
        return "cpu", capacity(False), collectives.all_gather(self.node).count(self.node)

    def download(self, task: TrainableTask) -> None:
        """Fetch f_0 onto this node. Within `start`, the other ranks would time out while one still does."""
        task.pretrained.load_mapped()

    def start(
        self, spec: TrainerSpec, snapshot: Snapshot | None, fishers: Fishers | None
    ) -> tuple[EngineFacts, dict[str, Weights]]:
        """Begin a new run. Given `fishers`, it also returns those that it had to compute."""
        self.close()
        self._classes, self._matmul = spec.classes, self.backend(spec.cluster.matmul)
        prepare_process(threads_of(self._threads, spec.beside_server))
        computed: dict[str, Vector] = {}
        with self._working():
            self._trainer = trainer = Trainer(spec, self._on_gpu)
            if snapshot:
                restore(trainer, snapshot)
            elif fishers is None or not spec.trains_weights:
                trainer.start()
            else:
                known = {key: stored.get for key, stored in fishers.items()}
                with trainer.learner.sharing_fishers(known) as computed:
                    trainer.start()
        learner = trainer.learner
        facts = EngineFacts(
            world_size=learner.world_size,
            zero_stage=learner.zero_stage,
            device=learner.device,
            precision=spec.task.language_model.precision(learner.device),
            matmul=self._matmul,
            threads=torch.get_num_threads(),
            nodes=collectives.all_gather(self.node),
        )
        return facts, {key: self._whole(fisher._shard) for key, fisher in computed.items()}

    @property
    def trainer(self) -> Trainer:
        assert self._trainer, "start comes first"
        return self._trainer

    def update(self, episode: Episode, undoable: bool = False) -> Update:
        """Learn from one episode's feedback."""
        learner, diverged = self.trainer.learner, False
        with self._working():
            if undoable:
                self.mark()
            started, writes, tokens = time.perf_counter(), learner.writes, learner.tokens
            try:
                self.trainer.update(episode)
            except DivergedError:
                if not undoable:
                    raise
                diverged = True
        return Update(
            steps=learner.diagnostics.steps,
            moved=learner.writes > writes,
            diagnostics={} if diverged else learner.diagnostics.means(),
            seconds=time.perf_counter() - started,
            tokens=learner.tokens - tokens,
            diverged=diverged,
        )

    def begin_update(self, episode: Episode) -> None:
        """Begin an update that `continue_update` carries out, so that the caller can show its progress."""
        self._steps = self.trainer.update_in_steps(episode)

    def continue_update(self, steps: int) -> float | None:
        """Take some more steps of that update. Return the share that is done, or None once it is over."""
        with self._working():
            return next(islice(self._steps, steps - 1, None), None)

    def mark(self, key: int | None = None) -> None:
        """Keep a copy of the present state in memory, for one `undo`."""
        self._savepoints.pop(key, None)  # Free the last before making the next.
        with self._working():
            self._savepoints[key] = Savepoint(self.trainer)

    def undo(self, key: int | None = None) -> None:
        """Go back to a marked state, or else to that before the last update, if it was `undoable`."""
        with self._working():
            self._savepoints.pop(key).roll_back()

    def weights(self, start: int) -> Weights:
        """Return as many trainable tensors, from number `start` on, as make one message. At the end, none."""
        tensors = self._message(start, MESSAGE_BYTES)
        return {name: whole.to("cpu", copy=True).numpy() for name, whole in tensors.items()}

    def lend_weights(self, start: int) -> dict[str, Loan]:
        """Do as `weights`, for the server, which shares this rank's device. It must copy them at once."""
        tensors = self._message(start, LENT_BYTES if self._on_gpu else MESSAGE_BYTES)
        return {name: self._lend(whole) for name, whole in tensors.items()}

    def lend_number(self) -> Loan | None:
        """Lend any number from rank 0, so that the server can find out whether it is able to borrow."""
        learner = self.trainer.learner
        return None if learner.rank else self._lend(torch.zeros(1, device=learner.device))

    def weight_shift(self) -> list[dict[str, Any]]:
        """Return how far each trainable tensor now is from f_0's."""
        with self._working():
            return weight_shift(self.trainer.learner)

    def task_state(self) -> Any:
        """Return the task's state that goes with those weights, or None if it has none."""
        with self._working():
            return self.trainer.learner.state().get("task")

    def responders(self) -> list[SavedResponder]:
        """Return the responders of the version that the last update made."""
        with self._working():
            return [*self.trainer.spec.inherited, *map(save_responder, self.trainer.responders())]

    def losses(self, rows: Sequence[Example]) -> list[float]:
        """Return each row's training loss under the present weights, without dropout."""
        with self._working():
            return self.trainer.learner.losses(rows)

    def fisher(self, rows: Sequence[Example]) -> Weights:
        """Return the Fisher of the present weights, on `rows`."""
        with self._working():
            learner = self.trainer.learner
            return self._whole(learner.fisher(learner.register_labels(rows))._shard)

    def snapshot(self, folder: Folder, only: Container[str] | None = None) -> Snapshot:
        """Return the parts' state and the learner's, or `only` some of that. The shards go into `folder`."""
        with self._working():
            snapshot = capture(self.trainer, folder, only)
        return_freed_memory()
        return snapshot

    def check_state(self) -> None:
        """Raise if a strategy holds something that `snapshot` could not save."""
        with self._working():
            encode_parts(self.trainer, Encoder(keep=False))

    def close(self) -> None:
        """Free the last run's memory."""
        if self._trainer:
            self._trainer.learner.close()
            self._trainer, self._savepoints = None, {}
            gc.collect()  # The engine's cycles hold its tensors, and a full GPU sets off no collection.

    @contextmanager
    def _working(self) -> Iterator[None]:
        with blaming(self._classes), noticing_full_memory(), using_backend(self._matmul):
            yield

    def _message(self, start: int, most_bytes: int) -> dict[str, torch.Tensor]:
        """Return whole trainable tensors from number `start` on, on rank 0. The other ranks get none."""
        learner, found, size = self.trainer.learner, {}, 0
        for name, whole in learner.layout.gather(learner.engine.weights, start) if learner.shards else ():
            if not learner.rank:
                found[name] = whole
            size += whole.nbytes
            if size >= most_bytes:
                break
        return found

    def _lend(self, tensor: torch.Tensor) -> Loan:
        return lambda: tensor

    def _whole(self, shard: torch.Tensor) -> Weights:
        """Return whole tensors on rank 0, and nothing on the others. Ray moves arrays fastest."""
        learner = self.trainer.learner
        return {name: whole.cpu().numpy() for name, whole in learner.layout.gather(shard) if not learner.rank}
