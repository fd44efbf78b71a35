"""Sweeps whose trials' metrics are made up."""

from sim.config.schema import SweepConfig
from sim.results.storage.sweep_state import Report, SweepState, Trial
from sim.streams.sampled import Sampled
from sim.tasks.base import scorecard_of
from sim.tasks.qa.task import QA
from sim.workflows.sweep.declarations import read_space

SCORECARD = scorecard_of(QA.metrics, Sampled)
INITIAL = {"ukr": 80.0, "ekg": 0.0, "far": 0.0, "okg": 40.0}


def report(progress=100, **metrics):
    metrics = dict.fromkeys(SCORECARD.by_key) | INITIAL | metrics
    return Report(episode=progress, progress=progress, metrics=metrics, initial=INITIAL)


def state_of(*reports, space=None, **rules):
    """A trial for each report: completed, or stopped if the report is an early one."""
    space = read_space(space or {"seed": range(100)})
    state = SweepState(scorecard=SCORECARD, space=space, rules=SweepConfig(**rules), planned=100)
    for last in reports:
        add(state, {"seed": len(state.trials)}, last)
    return state


def add(state, settings, last):
    status = "completed" if last.progress == 100 else "stopped"
    state.trials.append(Trial(number=len(state.trials) + 1, settings=settings, status=status, reports=[last]))
