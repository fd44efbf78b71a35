"""`evolvesim run`."""

from argparse import Namespace

import psutil

from sim.commands.terminal import Terminal
from sim.config.load import load_config
from sim.metrics import METRICS
from sim.results.directory import REPORT
from sim.results.run import Run
from sim.simulation.single import run_simulation
from sim.wording import duration, figure


def execute(arguments: Namespace, terminal: Terminal) -> int:
    config = load_config(arguments.config, arguments.settings)
    run = Run(run_simulation(config, arguments.out, terminal, psutil.Process().create_time()))
    rows = [
        (
            key,
            METRICS[key],
            figure(initial),
            figure(final),
            figure(final - initial, signed=True),
            figure(mean),
        )
        for key, (initial, mean, final) in run.table.iterrows()
    ]
    terminal.table(("metric", "in percent", "before", "after", "change", "mean"), rows, text_columns=2)
    took = "Took {total}: start-up {startup}, serving {serve}, updates {update}, evaluation {evaluate}."
    terminal.note(took.format(**{name: duration(value) for name, value in run.summary["seconds"].items()}))
    terminal.note(f"Results: {run.path}\nReport:  {run.path / REPORT}")
    return 0
