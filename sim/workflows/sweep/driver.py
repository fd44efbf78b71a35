"""A sweep, from its arguments to its directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sim.config.layers import ConfigSource, Layer, Overrides, read_yaml
from sim.config.schema import COMMAND_SECTIONS, MACHINE_SECTIONS
from sim.core.errors import InputError
from sim.resolve.components import Components
from sim.results.storage.changes import changed_settings, inherited_settings
from sim.results.storage.directory import CONFIG_FILE, alone_in, is_blank, is_uri, new_directory
from sim.results.storage.sweep_state import SWEEP_STATE, SweepState
from sim.results.sweep import Sweep
from sim.runtime.observer import Observer
from sim.workflows.sweep.declarations import Declaration, read_space
from sim.workflows.sweep.outputs import UriMirror, trackers
from sim.workflows.sweep.plan import SweepPlan, plan_sweep
from strategies.loading import files_read_once


@dataclass(frozen=True)
class Request:
    """The arguments of a sweep. To resume, `space` and `config` may be None: the saved sweep's are taken."""

    space: Declaration | None
    config: ConfigSource | None
    overrides: Overrides
    trials: int | None
    out: str | Path | None
    resume: bool


@files_read_once()
def run_sweep(request: Request, observer: Observer) -> Sweep:
    """Run or resume a sweep, and return it."""
    if request.space is None and not request.resume:
        raise InputError("Give --space: a built-in name such as joint, or a YAML or Python file.")
    plan = None if request.resume else _plan(request)
    mirror = UriMirror(str(request.out)) if is_uri(request.out) else None
    with _workplace(request, mirror) as directory, alone_in(directory):
        plan = plan or _plan(request, directory)
        components, rules = Components(plan.config), plan.config.sweep
        state = SweepState(
            task=components.task.name,
            scorecard=components.scorecard,
            space=plan.space,
            rules=rules,
            planned=plan.trials,
        )
        callbacks = trackers(state.rules)
        if request.resume:
            _take_over(directory, plan, state)
        with observer.working_in(directory):
            from sim.workflows.sweep.trials import run_trials  # Bad input need not wait for its imports.

            run_trials(directory, plan, state, mirror, callbacks, observer)
    return Sweep(directory)


def _plan(request: Request, saved: Path | None = None) -> SweepPlan:
    earlier = SweepState.read(saved) if saved else None
    if request.space is not None:
        space = read_space(request.space)
    else:
        assert earlier
        # The saved config holds the space's fixed values, with whole paths.
        space = earlier.space if request.config else earlier.space.model_copy(update={"fixed": {}})
    source = request.config or (saved / CONFIG_FILE if saved else "demo")
    below = [inherited_settings(saved), Layer({"sweep": earlier.rules.model_dump()})] if earlier else []
    return plan_sweep(source, request.overrides, space, request.trials, below)


@contextmanager
def _workplace(request: Request, mirror: UriMirror | None) -> Iterator[Path]:
    """Yield the sweep's folder on this node. With a URI it is a new one, which the mirror follows."""
    folder = None if mirror or request.out is None else Path(request.out).expanduser().absolute()
    if mirror:
        holds_sweep = SWEEP_STATE in mirror.names()
    else:
        holds_sweep = folder is not None and (folder / SWEEP_STATE).is_file()
    if request.resume and not holds_sweep:
        raise InputError(
            f"--resume needs --out with the folder or URI of a sweep, which has a {SWEEP_STATE}."
        )
    if not request.resume and (holds_sweep or (mirror and mirror.names())):
        remedy = "Add --resume to go on with it, or give" if holds_sweep else "Give"
        raise InputError(
            f"{mirror or folder} is not empty, and is never overwritten. {remedy} another --out."
        )
    if folder and (request.resume or is_blank(folder)):
        yield folder
        return
    with new_directory(folder, "sweep") as directory:
        if mirror:
            mirror.fetch(directory)
        yield directory


def _take_over(directory: Path, plan: SweepPlan, state: SweepState) -> None:
    earlier = SweepState.read(directory)
    saved = read_yaml(directory / CONFIG_FILE, "config")
    ignored = [name for name in (*MACHINE_SECTIONS, *COMMAND_SECTIONS) if name != "by_strategy"]
    change = changed_settings(saved, plan.config, ignored)
    if earlier.rules.seeds != state.rules.seeds:
        change = f"sweep.seeds was {earlier.rules.seeds}, and is now {state.rules.seeds}"
    if earlier.space.dimensions != plan.space.dimensions:
        change = "the space has changed"
    if change:
        raise InputError(
            f"Cannot resume {directory}: {change}. With only --out and --resume, it keeps its own."
        )
    state.space = earlier.space
    for report in (report for trial in earlier.trials for report in trial.reports):
        missing = dict.fromkeys(state.scorecard.by_key)  # An earlier release may have had fewer metrics.
        report.metrics, report.initial = missing | report.metrics, missing | report.initial
    state.trials, state.tested, state.fingerprints = earlier.trials, earlier.tested, earlier.fingerprints
    state.planned = max(state.planned, len(state.trials))
    for trial in state.trials:
        if not trial.is_over:
            trial.status = "waiting"
