"""Making the upstream model f_0 from a base model."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cluster.errors import TrainingError
from cluster.job import JobProgress, TrainingJob, run_job
from cluster.placement import fit
from cluster.trainer import TrainerSpec
from sim.config.layers import read_yaml
from sim.config.schema import Config
from sim.core.errors import InputError, RunError
from sim.resolve.components import blaming_input, task_of
from sim.results.changes import changed_inputs, changed_settings
from sim.results.directory import CLAIM, alone_in, new_directory
from sim.results.migrations import FORMAT, read_versioned
from sim.results.writer import write_config, write_json
from sim.runtime.observer import Observer
from sim.runtime.session import on_cluster
from sim.tasks.base import Task
from strategies import Options
from strategies.finetune import Finetune

RECORD = "pretrain.json"
VALIDATION_SIZE = 64
FREE_TO_CHANGE = (
    *("pretrain.epochs", "pretrain.max_steps", "pretrain.checkpoint_every", "update.lr", "update.epochs"),
    *("update.batch_size", "update.head_lr"),
    *("cluster", "strategy", "params", "stream", "eval", "compare", "sweep", "fisher"),
)


def pretrain(config: Config, out: str | Path | None, resume: bool, observer: Observer) -> Path:
    """Train f_0 on the upstream data, and return the model's folder."""
    if config.cluster.local:
        raise InputError("`pretrain` is a Ray Train job, and cannot run with cluster.local=true.")
    with (
        nullcontext(_resumable(out)) if resume else new_directory(out, "pretrain") as directory,
        alone_in(directory),
        observer.working_in(directory),
    ):
        observer.stage("Reading the data")
        task = task_of(config)
        with blaming_input(task.classes):
            corpus = task.read_corpus()
            task = task.opened()
            if task.recipe and task.recipe.initialise:
                task = task.opened(task.recipe.initialise(config.model))
            job = _job(config, corpus, task)
        record: dict[str, Any] = {
            "format": FORMAT,
            "model": task.revision,
            "data": task.fingerprints(corpus),
            "losses": {},
        }
        if resume:
            record = _earlier_record(directory, config, record, job.steps)
        observer.note(f"{len(job.rows):,} upstream examples, {job.steps:,} steps.")

        def watch(progress: JobProgress) -> None:
            observer.progress("Training", progress.step, job.steps)
            if progress.validation_loss is None:
                return
            record["losses"] |= {str(progress.step): progress.validation_loss}
            write_json(directory / RECORD, record)
            observer.note(f"[{progress.step}/{job.steps}] validation loss {progress.validation_loss:.4f}")

        with on_cluster(observer, config.cluster):
            request, _ = fit(config.cluster)
            write_config(directory, config)
            write_json(directory / RECORD, record)
            task.pretrained.share()
            try:
                snapshot = run_job(job, request, directory / "checkpoints", watch)
            except TrainingError as error:
                raise RunError(f"Training failed: {error}") from error
            observer.stage("Saving the model")
            task.pretrained.save_model(task.pretrained.load_with(snapshot.weights()), directory / "model")
    return directory / "model"


def _job(config: Config, corpus: Any, task: Task) -> TrainingJob:
    settings = config.pretrain
    rows, validation = (
        [task.example(sample.query, sample.answers, sample.scorer) for sample in samples]
        for samples in task.pretraining_samples(corpus, VALIDATION_SIZE)
    )
    update = settings.over(config.update).model_copy(update={"epochs": 1})
    spec = TrainerSpec(task, update, config.cluster, config.seed, {"finetune": (Finetune, Options())})
    return TrainingJob(spec, rows, validation, settings.epochs, settings.max_steps, settings.checkpoint_every)


def _resumable(out: str | Path | None) -> Path:
    if out is None or not (Path(out).expanduser() / RECORD).is_file():
        raise InputError(
            f"--resume needs --out with the folder of an earlier `pretrain`, which has a {RECORD}."
        )
    return Path(out).expanduser().absolute()


def _earlier_record(directory: Path, config: Config, now: dict[str, Any], steps: int) -> dict[str, Any]:
    earlier = read_versioned(directory / RECORD)
    saved = read_yaml(directory / CLAIM, "config")
    change = changed_settings(saved, config, FREE_TO_CHANGE) or changed_inputs(earlier, now)
    done = max(map(int, earlier["losses"]), default=0)
    if done > steps:
        change = f"it has taken {done} steps, and these settings allow {steps}"
    if change:
        raise InputError(f"Cannot resume {directory}: {change}. Its settings are in {directory / CLAIM}.")
    return earlier
