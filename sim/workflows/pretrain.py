"""Making the upstream model f_0 from a base model."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from math import ceil
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from cluster.errors import TrainingError
from cluster.handles import Handle
from cluster.launch import open_ranks
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.training.snapshot import DamagedError, Snapshot
from sim.config.layers import read_yaml
from sim.config.schema import Config
from sim.core.errors import InputError, RunError
from sim.resolve.components import blaming_input, task_of
from sim.results.storage.changes import changed_inputs, changed_settings
from sim.results.storage.directory import CONFIG_FILE, alone_in, new_directory
from sim.results.storage.migrations import FORMAT, read_versioned
from sim.results.writer import write_config, write_json
from sim.runtime.inputs.base_model import finetuning, save_trained
from sim.runtime.inputs.memory import explain
from sim.runtime.observer import Observer
from sim.runtime.session import on_cluster
from sim.runtime.versions.store import SUFFIX, StoredVersion, VersionStore
from strategies import Episode, Example

RECORD = "pretrain.json"
CHECKPOINTS = "checkpoints"
VALIDATION_SIZE = 64
FREE_TO_CHANGE = (
    *("pretrain.epochs", "pretrain.max_steps", "pretrain.checkpoint_every", "update.lr", "update.epochs"),
    *("update.batch_size", "update.head_lr"),
    *("cluster", "strategy", "params", "stream", "eval", "compare", "sweep", "fisher"),
)


def pretrain(config: Config, out: str | Path | None, resume: bool, observer: Observer) -> Path:
    """Train f_0 on the upstream data, and return the model's folder."""
    with (
        nullcontext(_resumable(out)) if resume else new_directory(out, "pretrain") as directory,
        alone_in(directory),
        observer.working_in(directory),
    ):
        observer.stage("Reading the data")
        job = _Job(config, directory, observer)
        if resume:
            job.resume()
        observer.note(f"{len(job.rows):,} upstream examples, {job.steps:,} steps.")
        with on_cluster(observer, config.cluster), open_ranks(config.cluster, "pretrain") as ranks:
            write_config(directory, config)
            write_json(directory / RECORD, job.record)
            try:
                job.train(ranks)
                observer.stage("Saving the model")
                save_trained(job.task, ranks, directory / "model")
            except TrainingError as error:
                raise RunError(f"Training failed: {explain(error, config)}") from error
    return directory / "model"


class _Job:
    """The examples of one `pretrain`, and how far it has come."""

    def __init__(self, config: Config, directory: Path, observer: Observer) -> None:
        self._config = config
        self._directory = directory
        self._observer = observer
        self._store = VersionStore(directory / CHECKPOINTS)
        self._done = 0
        self._snapshot: Snapshot | None = None
        task = task_of(config)
        with blaming_input(task.classes):
            corpus = task.read_corpus()
            task = task.opened()
            if task.base_recipe and task.base_recipe.initialise:
                task = task.opened(task.base_recipe.initialise(config.model))
            self.rows, self._validation = (
                [task.example(sample.query, sample.answers, sample.scorer) for sample in samples]
                for samples in task.pretraining_samples(corpus, VALIDATION_SIZE)
            )
        self.task = task
        steps = config.pretrain.epochs * ceil(len(self.rows) / config.pretrain.batch_size)
        self.steps = min(steps, config.pretrain.max_steps or steps)
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "model": task.revision,
            "data": task.fingerprints(corpus),
            "losses": {},
        }

    def resume(self) -> None:
        """Take up the last checkpoint, or raise if the settings or the data are no longer the same."""
        directory = self._directory
        earlier = read_versioned(directory / RECORD)
        saved = read_yaml(directory / CONFIG_FILE, "config")
        # A checkpoint is a file or, up to format 3, a folder.
        stored = [path for path in (directory / CHECKPOINTS).glob("step-*") if path.suffix in ("", SUFFIX)]
        self._done = max((int(path.stem.removeprefix("step-")) for path in stored), default=0)
        change = changed_settings(saved, self._config, FREE_TO_CHANGE) or changed_inputs(earlier, self.record)
        if self._done > self.steps:
            change = f"it has taken {self._done} steps, and these settings allow {self.steps}"
        if change:
            raise InputError(
                f"Cannot resume {directory}: {change}. Its settings are in {directory / CONFIG_FILE}."
            )
        self.record = earlier
        try:
            self._snapshot = self._store.load(f"step-{self._done}").trainer if stored else None
        except DamagedError as error:
            raise InputError(f"Cannot resume {directory}: its checkpoint {error}.") from error

    def train(self, ranks: Handle[Rank]) -> None:
        """Take the steps that are left."""
        config = self._config
        update = config.pretrain.over(config.update).model_copy(update={"epochs": 1})
        self.task.pretrained.share()
        start_training(
            ranks, finetuning(self.task, update, config.cluster, config.seed, self.steps), self._snapshot
        )
        self._validate(ranks, self._done)
        # A step is an episode of one batch, so that where checkpoints fall cannot change the weights.
        for step, batch in enumerate(islice(self._batches(), self._done, self.steps), self._done + 1):
            ranks.call(Rank.update, Episode(step, batch, []))
            self._observer.progress("Training", step, self.steps)
            if step % config.pretrain.checkpoint_every == 0 or step == self.steps:
                self._store.save(
                    f"step-{step}", lambda shards: StoredVersion(ranks.call(Rank.snapshot, shards))
                )
                self._store.keep_only([f"step-{step}"])
                self._validate(ranks, step)

    def _batches(self) -> Iterator[Sequence[Example]]:
        """Yield the batches of every epoch, each epoch in a seeded order of its own."""
        size = self._config.pretrain.batch_size
        for epoch in range(self._config.pretrain.epochs):
            rows = Random(f"{self._config.seed}/job/{epoch}").sample(self.rows, len(self.rows))
            yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _validate(self, ranks: Handle[Rank], step: int) -> None:
        if not self._validation:
            return
        loss = fmean(ranks.call(Rank.losses, self._validation))
        self.record["losses"][str(step)] = loss
        write_json(self._directory / RECORD, self.record)
        self._observer.note(f"[{step}/{self.steps}] validation loss {loss:.4f}")


def _resumable(out: str | Path | None) -> Path:
    if out is None or not (Path(out).expanduser() / RECORD).is_file():
        raise InputError(
            f"--resume needs --out with the folder of an earlier `pretrain`, which has a {RECORD}."
        )
    return Path(out).expanduser().absolute()
