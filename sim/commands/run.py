"""The `evolvesim run` command."""

import shlex
from argparse import Namespace

import psutil

from cluster.importing import without_collection
from sim.commands.terminal import Terminal
from sim.config.layers import config_source
from sim.core.wording import duration
from sim.results.directory import CLAIM, REPORT
from sim.runtime.resuming import config_of_run


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Run one simulation, print its results, and return the exit status."""
    source = config_source(arguments.config, arguments.log)
    config = config_of_run(source, arguments.settings, arguments.out, arguments.resume)
    with without_collection():  # Bad input need not wait for these imports.
        from sim.results.costs import costs_in_words
        from sim.results.display import show_frontier
        from sim.results.run import Run
        from sim.workflows.simulate import run_simulation

    started = psutil.Process().create_time()
    run = Run(run_simulation(config, arguments.out, terminal, started, arguments.resume))
    terminal.before_and_after(run)
    if frontier := show_frontier({"final": [run]}):
        terminal.note(frontier.caption)
        terminal.table(["model", *frontier.header[1:]], frontier.lines())
    took = "Took {total}: start-up {startup}, serving {serve}, updates {update}, evaluation {evaluate}."
    terminal.note(took.format(**{name: duration(value) for name, value in run.summary["seconds"].items()}))
    terminal.note(" ".join(costs_in_words(run)))
    terminal.note(f"Results: {run.path}\nReport:  {run.path / REPORT}")
    if config.stream.holds_out:
        whole = ["evolvesim", "run", "--config", str(run.path / CLAIM), "stream.part=all"]
        terminal.note(
            f"Its model has learned from only a part of the log. For one to ship: {shlex.join(whole)}"
        )
    return 0
