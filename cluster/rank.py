"""The trainer rank: an actor that outlives updates and runs, since its start takes many seconds."""

import gc
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import ray
import torch
import torch.distributed as dist

from cluster.arithmetic import Backend, chosen_backend, prepare_process
from cluster.errors import DivergedError
from cluster.importing import import_at_once
from cluster.learner import Weights
from cluster.meeting import Meeting, Place
from cluster.plugins import blaming
from cluster.savepoint import Savepoint
from cluster.snapshot import Snapshot, capture, check_savable, restore
from cluster.trainer import Plan, Trainer
from strategies import Episode, Example, Policy, Vector

Fishers = dict[str, ray.ObjectRef]
"""Fishers of f_0 in Ray's object store, which runs on any ranks can share."""


@dataclass(frozen=True)
class EngineFacts:
    world_size: int
    zero_stage: int
    device: str
    precision: str
    matmul: str
    threads: int
    nodes: list[str]
    """The start of the id of each rank's node."""


@dataclass(frozen=True)
class Update:
    steps: int
    moved: bool
    """Whether weights or policy are new. A strategy may step outside the loop's own `steps`."""
    seconds: float
    tokens: int
    diagnostics: dict[str, float]
    diverged: bool = False
    """Only an update that can be undone ends so. Any other raises."""


def threads_of(cores: int, shared: bool) -> int:
    """Return the threads of a rank or the server: half of the cores, if the two work at once."""
    return max(1, cores // 2) if shared else cores


class Rank:
    def __init__(self, rank: int, world_size: int, threads: int, on_gpu: bool) -> None:
        self.rank, self._meeting = rank, Meeting(rank, world_size, on_gpu)
        self._threads = threads
        self._trainer: Trainer | None = None
        self._savepoint: Savepoint | None = None
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Fishers are only read.

    def open_meeting(self) -> Place:
        return self._meeting.open()

    def join(self, place: Place) -> None:
        self._meeting.join(place)

    def preload(self, module: str) -> None:
        import_at_once(module)

    def backend(self, wanted: Backend | Literal["auto"]) -> Backend:
        return chosen_backend(wanted, self._meeting.on_gpu)

    def start(
        self, plan: Plan, snapshot: Snapshot | None, fishers: Fishers | None
    ) -> tuple[EngineFacts, dict[str, Weights]]:
        """Given `fishers`, it also returns those that it had to compute."""
        if self._trainer:
            self._trainer.learner.engine.close()
            self._trainer = self._savepoint = None
            gc.collect()  # The engine's cycles hold its tensors, and a full GPU sets off no collection.
        matmul = self.backend(plan.cluster.matmul)
        prepare_process(threads_of(self._threads, plan.beside_server), matmul)
        computed: dict[str, Vector] = {}
        with blaming(plan.classes):
            self._trainer = trainer = Trainer(plan)
            if snapshot:
                restore(trainer, snapshot)
            elif fishers is None:
                trainer.start()
            else:
                known = {key: partial(ray.get, stored) for key, stored in fishers.items()}
                with trainer.learner.sharing_fishers(known) as computed:
                    trainer.start()
        engine = trainer.learner.engine
        nodes: list[Any] = [None] * engine.world_size
        dist.all_gather_object(nodes, ray.get_runtime_context().get_node_id()[:8])
        device, threads = engine.layout.device.type, torch.get_num_threads()
        facts = EngineFacts(
            engine.world_size, engine.zero_stage, device, plan.task.precision(device), matmul, threads, nodes
        )
        return facts, {key: self._whole(fisher._shard) for key, fisher in computed.items()}

    @property
    def trainer(self) -> Trainer:
        assert self._trainer, "start comes first"
        return self._trainer

    def update(self, episode: Episode, undoable: bool) -> Update:
        learner = self.trainer.learner
        with blaming(self.trainer.plan.classes):
            self._savepoint = None  # Free the last before making the next.
            if undoable:
                self._savepoint = Savepoint(self.trainer)
            started, steps, tokens = time.perf_counter(), learner.optimizer.steps, learner.tokens
            try:
                diagnostics = self.trainer.update(episode)
                if learner.optimizer.steps > steps:
                    learner.check_outputs([*episode.errors, *episode.successes][:1])
            except DivergedError:
                if not undoable:
                    raise
                seconds = time.perf_counter() - started
                return Update(
                    learner.optimizer.steps - steps, False, seconds, learner.tokens - tokens, {}, True
                )
        return Update(
            diagnostics.steps,
            learner.optimizer.steps > steps or self.policy() is not None,
            time.perf_counter() - started,
            learner.tokens - tokens,
            diagnostics.means(),
        )

    def undo(self) -> None:
        assert self._savepoint, "only an undoable update can be undone"
        with blaming(self.trainer.plan.classes):
            self._savepoint.roll_back()
        self._savepoint = None

    def weights(self) -> Weights:
        return self._whole(self.trainer.learner.engine.weights)

    def policy(self) -> Policy | None:
        with blaming(self.trainer.plan.classes):
            return self.trainer.policy()

    def fisher(self, rows: Sequence[Example]) -> Weights:
        return self._whole(self.trainer.learner.fisher(rows)._shard)

    def snapshot(self) -> Snapshot:
        with blaming(self.trainer.plan.classes):
            return capture(self.trainer)

    def check_state(self) -> None:
        with blaming(self.trainer.plan.classes):
            check_savable(self.trainer)

    def _whole(self, shard: torch.Tensor) -> Weights:
        """Whole tensors on rank 0, and nothing on the others. Ray moves arrays fastest."""
        tensors = self.trainer.learner.layout.gather(shard)
        return {name: whole.cpu().numpy() for name, whole in tensors if self.rank == 0}
