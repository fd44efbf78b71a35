"""The functions behind `import sim`. Each imports what it needs, so that reading results loads no torch."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sim.config.layers import config_source
from sim.core.errors import InputError
from sim.results.comparison import Comparison
from sim.results.fisher import Fisher
from sim.results.run import Run
from sim.results.sweep import Sweep
from sim.runtime.observer import Observer, Printing
from sim.workflows.ask import ask_both


def simulate(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    log: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Run:
    """Run one simulation. `settings` has dotted keys. `config` is `demo`, unless resumed or with a `log`."""
    started = time.time()
    from sim.runtime.resuming import config_of_run
    from sim.workflows.simulate import run_simulation

    checked = config_of_run(config_source(config, log), settings or {}, out, resume)
    return Run(run_simulation(checked, out, Observer(), started, resume))


def ask(run: Run | str | Path, question: str, context: str = "") -> dict[str, str]:
    """Return the answers of a completed run's `first` and `final` version."""
    return ask_both(run if isinstance(run, Run) else Run(run), question, context, Observer())


def compare(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    log: str | Path | None = None,
    strategies: Sequence[str] | None = None,
    seeds: int | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """Run strategies × seeds on identical streams. A failed run shows in the table's `status`."""
    from sim.workflows.compare.driver import run_comparison
    from sim.workflows.compare.plan import plan_comparison

    rows = strategies.split(",") if isinstance(strategies, str) else strategies
    source = config_source(config, log) or "demo"
    plan = plan_comparison(source, settings or {}, None if rows is None else list(rows), seeds, out)
    return run_comparison(plan, out, Observer())


def sweep(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    log: str | Path | None = None,
    space: str | Path | Mapping[str, Any] | None = None,
    trials: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Sweep:
    """Search `space`: a name, a file, or a dict of Ray Tune's domains. `config` is `demo` unless resumed."""
    from sim.workflows.sweep.driver import Request, run_sweep

    return run_sweep(
        Request(space, config_source(config, log), settings or {}, trials, out, resume), Observer()
    )


def fisher(
    config: str | Path = "demo", settings: Mapping[str, Any] | None = None, *, out: str | Path | None = None
) -> Fisher:
    """Compute, save and analyse f_0's Fisher, on `params.ewc.fisher_size` upstream examples."""
    from sim.resolve.load import load_config
    from sim.workflows.fisher.driver import compute_fisher

    return compute_fisher(load_config(config, settings or {}), out, Observer())


def serve(
    run: Run | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    config: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    out: str | Path | None = None,
    resume: bool = False,
) -> None:
    """Serve a run's final version, or a config's f_0, until interrupted. It prints its address and keys."""
    from sim.workflows.serve.access import Address
    from sim.workflows.serve.driver import run_server

    folder = run.path if isinstance(run, Run) else run
    run_server(folder, config, settings or {}, Address(host, port), out, resume, Printing())


def read_log(path: str | Path, settings: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Return a log's queries in time order. `settings` may have `data.columns.*` and `stream.feedback`."""
    from sim.data.logs.frame import as_frame
    from sim.workflows.inspection import open_log

    frame = as_frame(log := open_log(path, settings or {}))
    for warning in log.warnings():
        Observer().warn(warning)
    return frame


def score(
    prediction: str, answers: str | Sequence[str], scorer: str | Callable[..., Any] = "text", **options: Any
) -> float:
    """Return a prediction's score from 0 to 1, against the best of the right `answers`."""
    from sim.resolve.components import scorer_named

    texts = [answers] if isinstance(answers, str) or not isinstance(answers, Iterable) else list(answers)
    if not texts or not all(isinstance(text, str) for text in (prediction, *texts)):
        raise InputError("A score needs a prediction and at least one right answer, all of them texts.")
    return scorer_named(scorer, options).checked_score(prediction, texts)
