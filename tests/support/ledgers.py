"""Sweeps whose trials' metrics are made up."""

from sim.config.schema import SweepConfig
from sim.metrics.scorecard import METRICS
from sim.workflows.sweep.declarations import read_space
from sim.results.sweep_state import SweepState, Report, Trial

INITIAL = {"ukr": 80.0, "ekg": 0.0, "far": 0.0, "okg": 40.0}


def report(progress=100, **metrics):
    metrics = dict.fromkeys(METRICS) | INITIAL | metrics
    return Report(episode=progress, progress=progress, metrics=metrics, initial=INITIAL)


def ledger_of(*reports, space=None, **rules):
    """A trial for each report: completed, or stopped if the report is an early one."""
    state = SweepState(space=read_space(space or {"seed": range(100)}), rules=SweepConfig(**rules), planned=100)
    for last in reports:
        add(state, {"seed": len(state.trials)}, last)
    return state


def add(state, settings, last):
    status = "completed" if last.progress == 100 else "stopped"
    state.trials.append(
        Trial(number=len(state.trials) + 1, settings=settings, status=status, reports=[last])
    )
