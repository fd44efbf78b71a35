"""`evolvesim run`."""

from argparse import Namespace

import psutil
from rich import box
from rich.table import Table

from sim.commands.terminal import Terminal
from sim.config.load import load_config
from sim.metrics import METRICS
from sim.results.run import Run
from sim.simulation.single import run_simulation
from sim.wording import duration, figure


def execute(arguments: Namespace, terminal: Terminal) -> int:
    config = load_config(arguments.config, arguments.settings)
    run = Run(run_simulation(config, arguments.out, terminal, psutil.Process().create_time()))
    table = Table("metric", "in percent", box=box.SIMPLE_HEAD)
    for header in ("before", "after", "change", "mean"):
        table.add_column(header, justify="right")
    for key, (initial, mean, final) in run.table.iterrows():
        table.add_row(
            key,
            METRICS[key],
            figure(initial),
            figure(final),
            figure(final - initial, signed=True),
            figure(mean),
        )
    terminal.console.print(table)
    seconds = {name: duration(value) for name, value in run.summary["seconds"].items()}
    terminal.note(
        "Took {total}: start-up {startup}, serving {serve}, updates {update}, evaluation {evaluate}.".format(
            **seconds
        )
    )
    terminal.note(f"Results: {run.path}")
    return 0
