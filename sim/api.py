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
    """Run one simulation, and return its saved results.

    Args:
        config: A built-in config's name, or a YAML file. The default is `demo`; with `log`, `log`; and with
            `resume`, the saved one.
        settings: Values that win over the config, by dotted key, as in `{"update.lr": 1e-4}`.
        log: A log of real queries to replay, in place of a simulated stream.
        out: The folder for the results, which must be new or empty. The default is a new one under `runs/`.
        resume: Whether to go on with the run in `out`, from its last checkpoint.

    Raises:
        InputError: If a setting or a file cannot be used.
        RunError: If the run fails once it has started.
    """
    started = time.time()
    from sim.runtime.resuming import config_of_run
    from sim.workflows.simulate import run_simulation

    checked = config_of_run(config_source(config, log), settings or {}, out, resume)
    return Run(run_simulation(checked, out, Observer(), started, resume))


def ask(run: Run | str | Path, question: str, context: str = "") -> dict[str, str]:
    """Ask a completed run's `first` and `final` version a question, and return both answers.

    Args:
        run: The run, or its folder. It must have kept its model.
        question: The query's text.
        context: A passage to answer from, for tasks that take one.
    """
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
    """Run several strategies on identical streams, over several seeds, and return the saved comparison.

    A run that fails raises nothing: it shows in the table's `status`.

    Args:
        config: A built-in config's name, or a YAML file. The default is `demo`, or with `log`, `log`.
        settings: Values that win over the config, by dotted key.
        log: A log of real queries to replay. The comparison then advises on it, and makes a model to ship.
        strategies: The rows, such as `["finetune", "er+l2"]`. The default is `compare.strategies`.
        seeds: How many runs each row has. The default is `compare.seeds`.
        out: The folder for the results. If it holds this comparison already, its finished runs are kept.
    """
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
    """Search for the settings that learn the most within a budget of forgetting, and return the saved sweep.

    Args:
        config: A built-in config's name, or a YAML file. The default is `demo`; with `log`, `log`; and with
            `resume`, the saved one.
        settings: Values that win over the config and the space, by dotted key.
        log: A log of real queries to replay. Trials see only its earlier part.
        space: A built-in space's name, a YAML or Python file, or a dict of config keys to lists and Ray
            Tune's domains. Only a resumed sweep needs none.
        trials: How many trials to have in the end. The default is `sweep.trials`.
        out: The folder or URI for the results. The default is a new folder under `runs/`.
        resume: Whether to go on with the sweep in `out`.
    """
    from sim.workflows.sweep.driver import Request, run_sweep

    request = Request(
        space=space,
        config=config_source(config, log),
        overrides=settings or {},
        trials=trials,
        out=out,
        resume=resume,
    )
    return run_sweep(request, Observer())


def fisher(
    config: str | Path = "demo", settings: Mapping[str, Any] | None = None, *, out: str | Path | None = None
) -> Fisher:
    """Compute, save and analyse the Fisher information of the deployed model's weights.

    Args:
        config: A built-in config's name, or a YAML file.
        settings: Values that win over it. `params.ewc.fisher_size` is the number of upstream examples.
        out: The folder for the results, which must be new or empty. The default is a new one under `runs/`.
    """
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
    """Serve a model over HTTP and learn from its feedback, until interrupted. It prints its address and keys.

    Args:
        run: A completed run, or its folder, whose final version and strategy the server starts from.
        settings: Values that win over the run's or the config's, by dotted key.
        config: In place of `run`, a config whose model is served as it is.
        host: The address to listen on.
        port: The port to listen on.
        out: The folder for the server's log and versions. The default is a new one under `runs/`.
        resume: Whether to go on with the server in `out`.
    """
    from sim.workflows.serve.access import Address
    from sim.workflows.serve.driver import run_server

    folder = run.path if isinstance(run, Run) else run
    run_server(folder, config, settings or {}, Address(host, port), out, resume, Printing())


def read_log(path: str | Path, settings: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Read a log as a run would, and return a row for each query, in time order.

    Args:
        path: The log's file, or a server's folder.
        settings: How to read it: `data.columns.*`, and `stream.feedback` for a separate file of feedback.
    """
    from sim.data.logs.frame import as_frame
    from sim.workflows.inspection import open_log

    log = open_log(path, settings or {})
    frame = as_frame(log)
    for warning in log.warnings():
        Observer().warn(warning)
    return frame


def score(
    prediction: str, answers: str | Sequence[str], scorer: str | Callable[..., Any] = "text", **options: Any
) -> float | None:
    """Return a prediction's score from 0 to 1, or None if the scorer cannot tell.

    Args:
        prediction: The text to score.
        answers: The right answer, or several, of which the best match counts.
        scorer: The name of a built-in scorer, `my_file.py:NAME`, or a class or function.
        **options: The scorer's options.

    Examples:
        >>> score("Nile", ["the river Nile", "Nile"])
        1.0
    """
    from sim.resolve.components import scorer_named
    from sim.scorers.base import Case, checked_scores
    from strategies import Query

    texts = [answers] if isinstance(answers, str) or not isinstance(answers, Iterable) else list(answers)
    if not texts or not all(isinstance(text, str) for text in (prediction, *texts)):
        raise InputError("A score needs a prediction and at least one right answer, all of them texts.")
    return checked_scores(scorer_named(scorer, options), [Case(Query(""), prediction, texts)])[0]
