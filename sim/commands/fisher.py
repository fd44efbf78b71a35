"""The `evolvesim fisher` command."""

import shlex
from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.resolve.load import load_config
from sim.results.storage.directory import REPORT


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Compute f_0's Fisher, print its findings, and return the exit status."""
    config = load_config(arguments.config, arguments.settings)
    # Bad input need not wait for these imports.
    from sim.report.fisher_page import FAMILY_HEADER, family_rows, fisher_findings
    from sim.workflows.fisher.driver import compute_fisher

    fisher = compute_fisher(config, arguments.out, terminal)
    terminal.table(FAMILY_HEADER, family_rows(fisher))
    for heading, sentences in fisher_findings(fisher).items():
        terminal.note(f"{heading.rstrip('?')}: {' '.join(sentences)}")
    setting = shlex.quote(f"params.ewc.fisher_file={fisher.file}")
    terminal.note(
        f"\nResults: {fisher.path}\nReport:  {fisher.path / REPORT}\nUse it:  strategy=ewc {setting}"
    )
    return 0
