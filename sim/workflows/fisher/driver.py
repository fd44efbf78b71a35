"""f_0's Fisher, from a config to its directory."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cluster.errors import TrainingError
from cluster.handles import Handle
from cluster.launch import open_ranks
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.training.trainer import TrainerSpec
from sim.config.schema import Config
from sim.core.errors import InputError, RunError
from sim.core.files import DRAFT, write_whole
from sim.core.wording import counted
from sim.report.page import write_report
from sim.resolve.resolved import ResolvedConfig
from sim.results.advice.export import as_csv
from sim.results.fisher import FACTS, SETTLING_COLUMNS, Fisher
from sim.results.storage.directory import new_directory
from sim.results.storage.fisher_file import FILE, Label, fingerprint_of, write_fisher
from sim.results.writer import write_config, write_json
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.inputs.memory import explain
from sim.runtime.observer import Observer
from sim.runtime.session import on_cluster
from sim.runtime.versions.version import Version
from sim.tasks.base import Task
from sim.workflows.fisher.settling import GrowingFisher, doublings
from sim.workflows.fisher.tables import analyse
from strategies import Answer, Example, Query
from strategies.ewc import EWC

NO_UPSTREAM = "A Fisher is taken on upstream data, and there is none. Add data.upstream."


def compute_fisher(config: Config, out: str | Path | None, observer: Observer) -> Fisher:
    """Estimate f_0's Fisher, save it with its tables and report, and return it."""
    with new_directory(out, "fisher") as directory, observer.working_in(directory):
        write_config(directory, config)
        observer.stage("Reading the data")
        # Its own strategy may name a Fisher file that is yet to be made.
        resolved = ResolvedConfig(config.model_copy(update={"strategy": "finetune"}))
        assets = RunAssets(resolved, resolved.read_corpus())
        if not assets.pools.memory:  # Known before any rank starts.
            raise InputError(NO_UPSTREAM)
        with on_cluster(observer, config.cluster), open_ranks(config.cluster, "fisher") as ranks:
            try:
                assets.make_ready(ranks, observer)
                rows = _rows(config, assets, observer)
                fisher = _estimate(config, assets.task, rows, ranks, observer)
            except TrainingError as error:
                raise RunError(f"Cannot compute the Fisher: {explain(error, config)}") from error

        observer.stage("Saving and analysing it")
        label = Label(
            samples=len(rows),
            reduction=config.update.reduction,
            label_smoothing=config.update.label_smoothing,
            model=assets.identity,
            data_fingerprint=fingerprint_of(rows),
        )
        write_fisher(directory / (FILE + DRAFT), fisher.tensors, label)
        (directory / (FILE + DRAFT)).replace(directory / FILE)
        threshold, layers, counts = analyse(fisher.tensors, config.fisher)
        settling = pd.DataFrame(fisher.settling, columns=SETTLING_COLUMNS)
        for name, table in (("layers", layers), ("thresholds", counts), ("settling", settling)):
            write_whole(directory / f"{name}.csv", as_csv(table).encode())
        quantile = None if config.fisher.threshold else config.fisher.quantile
        write_json(directory / FACTS, label.model_dump() | {"threshold": threshold, "quantile": quantile})
        write_report([directory])
    return Fisher(directory)


def _rows(config: Config, assets: RunAssets, observer: Observer) -> Sequence[Example]:
    def base_answers(queries: list[Query]) -> list[Answer]:
        first = Version.initial(assets.task, "cpu", config.cluster.serve_tokens)
        return [answer for answer, _ in first.answer(queries)]

    assets.fill_in_own_answers(base_answers, observer)
    wanted = EWC.Options(**config.params.get("ewc", {})).fisher_size
    rows = assets.memory[:wanted]
    if len(rows) < wanted:
        observer.warn(f"params.ewc.fisher_size is {wanted}, and the upstream pool has only {len(rows)}.")
    if not rows:
        raise InputError(NO_UPSTREAM)
    return rows


def _estimate(
    config: Config, task: Task, rows: Sequence[Example], ranks: Handle[Rank], observer: Observer
) -> GrowingFisher:
    observer.stage("Loading the model")
    engine = start_training(ranks, TrainerSpec(task, config.update, config.cluster, config.seed, {}))
    work = f"Squaring {counted(len(rows), 'gradient')}, shared out among {counted(engine.world_size, 'rank')}"
    fisher = GrowingFisher()
    for part in doublings(len(rows)):
        observer.progress(work, fisher.samples, len(rows))
        fisher.add(ranks.call(Rank.fisher, rows[part]), len(rows[part]))
    return fisher
