"""Training that runs to an end, on Ray Train: the online ranks' trainer, fed from a fixed set."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import train
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from cluster.arithmetic import chosen_backend, prepare_process, using_backend
from cluster.errors import TrainingError
from cluster.folders import Folder
from cluster.placement import ResourceRequest
from cluster.plugins import send_by_value
from cluster.rendezvous import Rendezvous
from cluster.snapshot import Snapshot
from cluster.trainer import Trainer, TrainerSpec
from cluster.trainer_state import capture, restore
from strategies import Episode, Example


@dataclass(frozen=True)
class TrainingJob:
    """A fixed set of examples to train on.

    `spec.update` must have one epoch: the job makes its own passes.
    """

    spec: TrainerSpec
    rows: Sequence[Example]
    validation: Sequence[Example]
    epochs: int
    max_steps: int | None
    checkpoint_every: int

    @property
    def steps(self) -> int:
        steps = self.epochs * ceil(len(self.rows) / self.spec.update.batch_size)
        return min(steps, self.max_steps or steps)

    def batches(self) -> Iterator[list[Example]]:
        """Yield the batches of every epoch, each epoch in a seeded order of its own."""
        size = self.spec.update.batch_size
        for epoch in range(self.epochs):
            rows = Random(f"{self.spec.seed}/job/{epoch}").sample(self.rows, len(self.rows))
            yield from (rows[start : start + size] for start in range(0, len(rows), size))


@dataclass(frozen=True)
class JobProgress:
    """A training job's report after a step."""

    step: int
    validation_loss: float | None
    """The mean loss on the validation rows. It is measured only at the start and at each checkpoint."""


def run_job(
    job: TrainingJob, request: ResourceRequest, storage: Path, watch: Callable[[JobProgress], None]
) -> Snapshot:
    """Train to the end, going on from the last checkpoint in `storage`, which every node must see."""
    send_by_value(job.spec.classes)
    news = Queue(actor_options={"num_cpus": 0})
    # Not TorchTrainer: the ranks meet as the online ones do.
    trainer = DataParallelTrainer(
        _train_on_rank,
        train_loop_config={"job": ray.put((job, request)), "news": news},
        scaling_config=train.ScalingConfig(
            num_workers=request.workers,
            use_gpu=request.on_gpu,
            resources_per_worker=request.bundles[0],
        ),
        run_config=train.RunConfig(
            name=storage.name,
            storage_path=str(storage.parent),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
            worker_runtime_env={"env_vars": request.variables},
        ),
    )

    def relay() -> None:
        while (progress := news.get()) is not None:
            watch(progress)

    with ThreadPoolExecutor(1) as thread:
        relaying = thread.submit(relay)
        try:
            result = trainer.fit()
        except train.TrainingFailedError as error:
            failures = getattr(error, "worker_failures", {}).values()
            raise TrainingError(str(next(iter(failures), error)).strip().rpartition("\n")[2]) from error
        finally:
            news.put(None)
        relaying.result()
    return Snapshot.load(Path(result.checkpoint.path))


def _train_on_rank(given: dict[str, Any]) -> None:
    job, request = ray.get(given["job"])
    os.environ.update(request.secrets)
    prepare_process(request.threads)
    rendezvous = Rendezvous(train.get_context().get_world_rank(), request.workers, request.on_gpu)
    rendezvous.join(broadcast_from_rank_zero(rendezvous.open() if rendezvous.rank == 0 else None))
    with using_backend(chosen_backend(job.spec.cluster.matmul, request.on_gpu)):
        _train(job, Trainer(replace(job.spec, episodes=job.steps), request.on_gpu), given["news"])


def _train(job: TrainingJob, trainer: Trainer, news: Queue) -> None:
    learner = trainer.learner
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            restore(trainer, Snapshot.load(Path(folder)))
    else:
        trainer.start()

    def tell(validate: bool) -> None:
        losses = learner.losses(job.validation) if validate else []
        if learner.rank == 0:
            news.put(JobProgress(learner.optimizer.steps, fmean(losses) if losses else None))

    tell(validate=True)
    done = learner.optimizer.steps
    # A step is an episode of one batch, so that where checkpoints fall cannot change the weights.
    for step, batch in enumerate(itertools.islice(job.batches(), done, job.steps), done + 1):
        trainer.update(Episode(step, batch, []))
        due = step % job.checkpoint_every == 0 or step == job.steps
        if due:
            _checkpoint(trainer, step)
        tell(validate=due)


def _checkpoint(trainer: Trainer, step: int) -> None:
    with TemporaryDirectory(prefix="evolvesim-") as folder:  # Ray Train joins the ranks' folders.
        snapshot = capture(trainer, Folder(Path(folder)))
        if trainer.learner.rank == 0:
            snapshot.save(Path(folder))
        train.report(
            {"step": step}, train.Checkpoint.from_directory(folder), checkpoint_dir_name=f"step-{step}"
        )
