"""The trainer rank: an actor that outlives updates and runs, since its start takes many seconds."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cluster.meeting import Meeting, Place
from cluster.plugins import blaming
from cluster.snapshot import Snapshot, capture, restore
from cluster.trainer import Plan, Trainer
from strategies import Episode

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class EngineFacts:
    world_size: int
    zero_stage: int
    device: str
    threads: int


@dataclass(frozen=True)
class Update:
    steps: int
    moved: bool
    """Whether there are new weights. A strategy may step outside the loop's own `steps`."""
    seconds: float
    diagnostics: dict[str, float]


class Rank:
    def __init__(self, rank: int, world_size: int, threads: int, on_gpu: bool) -> None:
        self.rank, self._meeting = rank, Meeting(rank, world_size, on_gpu)
        torch.set_num_threads(threads)  # Ray would leave it one thread.
        self._trainer: Trainer | None = None
        self._fishers: dict[Any, dict[Any, Any]] = {}

    def open_meeting(self) -> Place:
        return self._meeting.open()

    def join(self, place: Place) -> None:
        self._meeting.join(place)

    def start(self, plan: Plan, snapshot: Snapshot | None) -> EngineFacts:
        if self._trainer:
            self._trainer.learner.engine.close()
            self._trainer = None
        with blaming(plan.classes):
            self._trainer = trainer = Trainer(plan)
            same_fisher = (
                plan.task.fingerprint,
                plan.cluster,
                plan.update.reduction,
                plan.update.label_smoothing,
            )
            self._fishers = {same_fisher: self._fishers.get(same_fisher, {})}
            trainer.learner.initial_fishers = self._fishers[same_fisher]
            if snapshot:
                restore(trainer, snapshot)
            else:
                trainer.start()
        engine = trainer.learner.engine
        return EngineFacts(
            engine.world_size, engine.zero_stage, engine.layout.device.type, torch.get_num_threads()
        )

    @property
    def trainer(self) -> Trainer:
        assert self._trainer, "start comes first"
        return self._trainer

    def update(self, episode: Episode) -> Update:
        optimizer = self.trainer.learner.optimizer
        started, steps_before = time.perf_counter(), optimizer.steps
        with blaming(self.trainer.plan.classes):
            diagnostics = self.trainer.update(episode)
        return Update(
            diagnostics.steps,
            optimizer.steps > steps_before,
            time.perf_counter() - started,
            diagnostics.means(),
        )

    def weights(self) -> Weights:
        """The whole weights from rank 0, and nothing from the others. Ray moves arrays fastest."""
        engine = self.trainer.learner.engine
        return {
            name: whole.cpu().numpy()
            for name, whole in engine.layout.gather(engine.weights)
            if self.rank == 0
        }

    def snapshot(self) -> Snapshot:
        with blaming(self.trainer.plan.classes):
            return capture(self.trainer)
