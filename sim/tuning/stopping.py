"""Stopping the less promising trials early, by ASHA."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import AsyncHyperBandScheduler

from sim.config.schema import Config, SweepConfig
from sim.data.stream import upstream_count
from sim.tuning.ledger import Ledger, Report, Trial
from sim.tuning.objective import judge


def progress(config: Config, episode: int) -> float:
    """ASHA's clock, in percent. It counts new kinds of query, since the first episodes have few to learn."""
    stream = config.stream
    is_drawn = config.task == "qa" and not stream.log
    new = [stream.size - upstream_count(stream, index) for index in range(stream.episodes) if is_drawn]
    return 100 * (sum(new[:episode]) / sum(new) if any(new) else episode / stream.episodes)


def for_scheduler(report: Report, rules: SweepConfig) -> dict[str, float]:
    return {"progress": report.progress, "promise": judge(report, rules).promise}


def scheduler(ledger: Ledger) -> AsyncHyperBandScheduler | None:
    """It knows the trials that are over already."""
    rules = ledger.rules
    if not rules.asha or rules.objective == "pareto":
        return None
    asha = AsyncHyperBandScheduler(
        time_attr="progress",
        metric="promise",
        mode="max",
        max_t=100,
        grace_period=rules.grace,
        reduction_factor=2,
        stop_last_trials=False,
    )
    for trial in ledger.trials:
        if trial.is_over:
            stand_in = SimpleNamespace(trial_id=trial.name)
            asha.on_trial_add(None, stand_in)
            recall(asha, stand_in, trial, rules)
    return asha


def recall(asha: AsyncHyperBandScheduler, known_as: Any, trial: Trial, rules: SweepConfig) -> None:
    """Tell ASHA what a trial reported before the sweep was resumed."""
    for report in trial.reports:
        asha.on_trial_result(None, known_as, for_scheduler(report, rules))
