"""The `evolvesim compare` command."""

import time
from argparse import Namespace
from typing import TYPE_CHECKING

from cluster.process.importing import without_collection
from sim.commands.decisions import print_decision, print_next_steps
from sim.commands.terminal import Terminal
from sim.config.layers import config_source
from sim.results.storage.directory import REPORT
from sim.workflows.compare.plan import plan_comparison

if TYPE_CHECKING:  # It imports pandas.
    from sim.results.comparison import Comparison


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Run a comparison and print its tables. Return 1 if any run failed."""
    started = time.time()
    strategies = None if arguments.strategies is None else arguments.strategies.split(",")
    source = config_source(arguments.config, arguments.log) or "demo"
    plan = plan_comparison(source, arguments.settings, strategies, arguments.seeds, arguments.out)
    with without_collection():  # Bad input need not wait for these imports.
        from sim.results.comparison import INDEX, Comparison
        from sim.workflows.compare.driver import run_comparison

    try:
        comparison = run_comparison(plan, arguments.out, terminal, started)
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into SystemExit.
        folder = terminal.directory
        if folder and (folder / INDEX).is_file() and (so_far := Comparison(folder)).decision:
            terminal.note("\nThis is the answer from the runs that have finished.")
            _print(so_far, terminal)
        raise
    _print(comparison, terminal)
    failed = [
        label for label, runs in comparison.runs.items() if any(run.facts.status == "failed" for run in runs)
    ]
    if failed:
        terminal.warn(f"Runs of {', '.join(failed)} failed. Add --out {comparison.path} to try those again.")
    return int(bool(failed))


def _print(comparison: "Comparison", terminal: Terminal) -> None:
    from sim.report.subject import Subject
    from sim.results.advice.display import show

    advice = Subject.of(comparison).advice
    terminal.note("")
    if not comparison.recommendation:  # On a log, the decision's own table says what these would.
        for display in show(comparison.runs, comparison.table, comparison.differences):
            terminal.display(display)
    if advice:
        for display in filter(None, [advice.table, advice.logged]):
            terminal.display(display)
        print_decision(terminal, advice)
    terminal.note(f"\nResults: {comparison.path}\nReport:  {comparison.path / REPORT}")
    for label, runs in comparison.runs.items():
        if models := [run.path / "model" for run in runs if run.completed and (run.path / "model").is_dir()]:
            terminal.note(f"Model of {label}: {models[0]}")
    if advice:
        print_next_steps(terminal, advice)
