"""The `evolvesim run` command."""

from argparse import Namespace

import psutil

from cluster.process.importing import without_collection
from sim.commands.decisions import print_decision, print_next_steps
from sim.commands.terminal import Terminal
from sim.config.layers import config_source
from sim.config.row_settings import with_own_settings
from sim.config.schema import Config
from sim.core.wording import duration
from sim.resolve.load import complete
from sim.results.storage.directory import REPORT
from sim.runtime.resuming import config_of_run

BESIDE_THE_DEMO = "finetune"
ABOUT_THE_DEMO = (
    "The demo: a tiny model serves synthetic queries, which drift away from what it was trained on, and it "
    "learns from its errors. It does so first with replay of old examples (er), and then by plain "
    "fine-tuning (finetune). Watch the old skills."
)


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Run one simulation, print its results, and return the exit status."""
    source = config_source(arguments.config, arguments.log)
    config = config_of_run(source, arguments.settings, arguments.out, arguments.resume)
    is_demo = not (source or arguments.settings or arguments.resume or arguments.beside)
    other_strategy = BESIDE_THE_DEMO if is_demo else arguments.beside
    beside = None if other_strategy is None else _beside(config, other_strategy)
    with without_collection():  # Bad input need not wait for these imports.
        from sim.report.subject import gather
        from sim.results.advice.display import show_frontier, show_run
        from sim.results.run import Run
        from sim.workflows.simulate import run_simulation

    if is_demo:
        terminal.paragraph(ABOUT_THE_DEMO)
    started = psutil.Process().create_time()
    run = Run(run_simulation(config, arguments.out, terminal, started, arguments.resume, beside))
    advice = gather([run.path]).advice
    assert advice, "the run has completed"
    terminal.note("")
    displays = [advice.table] if beside else [show_run(run), show_frontier({"final": [run]})]
    for display in filter(None, [*displays, advice.logged]):
        terminal.display(display)
    print_decision(terminal, advice)
    took = "Took {total}: start-up {startup}, serving {serve}, updates {update}, evaluation {evaluate}."
    seconds = {phase: duration(value) for phase, value in run.facts.seconds}
    terminal.note("\n" + ("Took {total}." if beside else took).format(**seconds))
    terminal.note(f"Results: {run.path}\nReport:  {run.path / REPORT}")
    print_next_steps(terminal, advice)
    return 0


def _beside(config: Config, strategy: str) -> Config:
    other = with_own_settings(config.model_copy(update={"strategy": strategy}))
    return complete(other, may_be_unused=set(config.params))
