"""The functions behind `import sim`. Each imports what it needs, so that reading results loads no torch."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sim.results.comparison import Comparison
from sim.results.fisher import Fisher
from sim.results.run import Run
from sim.results.sweep import Sweep
from sim.runtime.observer import Observer
from sim.workflows.ask import ask_both


def simulate(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
) -> Run:
    """Run one simulation. `settings` has dotted keys. `config` is `demo` unless resumed."""
    started = time.time()
    from sim.workflows.simulate import config_of_run, run_simulation

    checked = config_of_run(config, settings or {}, out, resume)
    return Run(run_simulation(checked, out, Observer(), started, resume))


def ask(run: Run | str | Path, question: str, context: str) -> dict[str, str]:
    """Return the answers of a completed run's `first` and `final` version."""
    return ask_both(run if isinstance(run, Run) else Run(run), question, context, Observer())


def compare(
    config: str | Path = "demo",
    settings: Mapping[str, Any] | None = None,
    *,
    strategies: Sequence[str] | None = None,
    seeds: int | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """Run strategies × seeds on identical streams. A failed run shows in the table's `status`."""
    from sim.workflows.compare.driver import run_comparison
    from sim.workflows.compare.plan import plan_comparison

    rows = strategies.split(",") if isinstance(strategies, str) else strategies
    plan = plan_comparison(config, settings or {}, None if rows is None else list(rows), seeds, out)
    return run_comparison(plan, out, Observer())


def sweep(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    space: str | Path | Mapping[str, Any] | None = None,
    trials: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Sweep:
    """Search `space`: a name, a file, or a dict of Ray Tune's domains. `config` is `demo` unless resumed."""
    from sim.workflows.sweep.driver import Request, run_sweep

    return run_sweep(Request(space, config, settings or {}, trials, out, resume), Observer())


def fisher(
    config: str | Path = "demo", settings: Mapping[str, Any] | None = None, *, out: str | Path | None = None
) -> Fisher:
    """Compute, save and analyse f_0's Fisher, on `params.ewc.fisher_size` upstream examples."""
    from sim.resolve.load import load_config
    from sim.workflows.fisher.driver import compute_fisher

    return compute_fisher(load_config(config, settings or {}), out, Observer())
