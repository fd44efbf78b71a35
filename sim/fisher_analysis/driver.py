"""f_0's Fisher, from a config to its directory."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cluster.errors import TrainingError
from cluster.placement import Placement, fit
from cluster.ranks import Ranks
from cluster.trainer import Plan
from sim.config.schema import Config
from sim.data.reading import read_data
from sim.errors import RunError
from sim.fisher_analysis.file import FILE, Label, fingerprint_of, write_fisher
from sim.fisher_analysis.settling import GrowingFisher, doublings
from sim.fisher_analysis.tables import analyse
from sim.report.page import write_report
from sim.results.directory import DRAFT, new_directory, write_whole
from sim.results.fisher import FACTS, SETTLING_COLUMNS, Fisher
from sim.results.spreadsheet import as_csv
from sim.results.writer import write_config, write_json
from sim.simulation.observer import Observer
from sim.simulation.session import on_cluster
from sim.simulation.setup import Setup
from sim.simulation.task_setups import build_setup
from sim.wording import counted
from strategies import Example
from strategies.ewc import EWC


def compute_fisher(config: Config, out: str | Path | None, observer: Observer) -> Fisher:
    with new_directory(out, "fisher") as directory, observer.working_in(directory):
        write_config(directory, config)
        observer.stage("Reading the data")
        setup = build_setup(config, read_data(config))
        wanted = EWC.Options(**config.params.get("ewc", {})).fisher_size
        rows = setup.memory[:wanted]
        if len(rows) < wanted:
            observer.warn(f"params.ewc.fisher_size is {wanted}, and the upstream pool has only {len(rows)}.")
        fisher = _estimate(config, setup, rows, observer)

        observer.stage("Saving and analysing it")
        label = Label(
            samples=len(rows),
            reduction=config.update.reduction,
            label_smoothing=config.update.label_smoothing,
            model=setup.identity,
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


def _estimate(config: Config, setup: Setup, rows: Sequence[Example], observer: Observer) -> GrowingFisher:
    with on_cluster(observer, config.cluster.device):
        placement = Placement(fit(config.cluster)[0], "fisher")
        try:
            ranks, fisher = Ranks(placement), GrowingFisher()
            setup.make_ready(ranks, observer)
            observer.stage("Loading the model")
            engine = ranks.start(Plan(setup.task, config.update, config.cluster, config.seed, {}))
            observer.stage("Squaring gradients")
            observer.progress(
                0, len(rows), f"Examples, shared out among {counted(engine.world_size, 'rank')}."
            )
            for part in doublings(len(rows)):
                fisher.add(ranks.fisher(rows[part]), len(rows[part]))
                observer.progress(fisher.samples, len(rows), "examples")
        except TrainingError as error:
            raise RunError(f"Cannot compute the Fisher: {error}") from error
        finally:
            placement.release()
    return fisher
