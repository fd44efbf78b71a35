"""Stopping the less promising trials early, by ASHA."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import AsyncHyperBandScheduler

from sim.results.objective import judge
from sim.results.sweep_state import Report, SweepState, Trial


def for_scheduler(report: Report, state: SweepState) -> dict[str, float]:
    """Return the two figures of a report that ASHA goes by."""
    return {"progress": report.progress, "promise": judge(report, state).promise}


def scheduler(state: SweepState) -> AsyncHyperBandScheduler | None:
    """Return an ASHA scheduler that knows the trials that are over, or None if the sweep stops none early."""
    rules = state.rules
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
    for trial in state.trials:
        if trial.is_over:
            stand_in = SimpleNamespace(trial_id=trial.name)
            asha.on_trial_add(None, stand_in)
            recall(asha, stand_in, trial, state)
    return asha


def recall(asha: AsyncHyperBandScheduler, known_as: Any, trial: Trial, state: SweepState) -> None:
    """Tell ASHA what a trial reported before the sweep was resumed."""
    for report in trial.reports:
        asha.on_trial_result(None, known_as, for_scheduler(report, state))
