"""The `evolvesim compare` command."""

from argparse import Namespace

from cluster.importing import without_collection
from sim.commands.terminal import Terminal
from sim.config.layers import config_source
from sim.results.directory import REPORT
from sim.workflows.compare.plan import plan_comparison


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Run a comparison and print its tables. Return 1 if any run failed."""
    strategies = None if arguments.strategies is None else arguments.strategies.split(",")
    source = config_source(arguments.config, arguments.log) or "demo"
    plan = plan_comparison(source, arguments.settings, strategies, arguments.seeds, arguments.out)
    with without_collection():  # Bad input need not wait for these imports.
        from sim.results import advice
        from sim.results.display import show
        from sim.workflows.compare.driver import run_comparison

    comparison = run_comparison(plan, arguments.out, terminal)
    recommendation = comparison.recommendation
    displays = show(comparison.runs, comparison.table, comparison.differences)
    for display in [displays[0], advice.show_choice(recommendation)] if recommendation else displays:
        terminal.note(f"\n{display.caption}")
        terminal.table(display.header, display.lines())
    if recommendation:
        terminal.note(advice.headline(recommendation), style="bold")
        for heading, sentences in advice.reasons(recommendation).items():
            terminal.note(f"{heading}: {' '.join(sentences)}")
        terminal.note("\n".join(["", *advice.shipping(comparison)]))
    terminal.note(f"Results: {comparison.path}\nReport:  {comparison.path / REPORT}")
    for label, runs in comparison.runs.items():
        if models := [run.path / "model" for run in runs if run.completed and (run.path / "model").is_dir()]:
            terminal.note(f"Model of {label}: {models[0]}")
    failed = comparison.table.query("status != 'completed'")["strategy"]
    if len(failed):
        terminal.warn(f"Runs of {', '.join(failed)} failed. Add --out {comparison.path} to try those again.")
    return int(len(failed) > 0)
