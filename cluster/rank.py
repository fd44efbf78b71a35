"""The trainer rank: an actor that outlives updates and runs, since its start takes many seconds."""

import ipaddress
import os
import socket
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import ray
import torch
import torch.distributed as dist

from cluster.engine import join_process_group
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
        self.rank, self.world_size, self.on_gpu = rank, world_size, on_gpu
        torch.set_num_threads(threads)  # Ray would leave it one thread.
        self._trainer: Trainer | None = None
        self._fishers: dict[Any, dict[Any, Any]] = {}

    def listen(self) -> tuple[str, int]:
        """Open the ranks' meeting point on this node's own address; torch would open it on all."""
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        host, port = self._listener.getsockname()
        return host, port

    def join(self, address: tuple[str, int]) -> None:
        host, port = address
        if ipaddress.ip_address(host).is_loopback:
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
        # Ray shows each rank only its own GPU.
        os.environ.update(RANK=str(self.rank), WORLD_SIZE=str(self.world_size), LOCAL_RANK="0")
        first = self.rank == 0
        store = dist.TCPStore(
            host,
            port,
            self.world_size,
            is_master=first,
            timeout=timedelta(minutes=10),
            master_listen_fd=self._listener.detach() if first else None,
        )
        backend = "nccl" if self.on_gpu else "gloo"
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.world_size)
        join_process_group(self.on_gpu)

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
