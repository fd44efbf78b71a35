"""The `evolvesim review` command."""

import shlex
from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.core.wording import counted
from sim.workflows.review.sheet import write_review


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Write a sheet of the queries that are most worth labelling, and return the exit status."""
    with terminal.showing_progress():
        reasons = write_review(arguments.log, arguments.count, arguments.out, arguments.settings, terminal)
    kinds = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    terminal.note(f"Wrote {counted(reasons.total(), 'query', 'queries')} to {arguments.out}: {kinds}.")
    terminal.note(
        "In each row, put yes or no under `correct`, and the right reply under `answer` if it was wrong. "
        f"Then add stream.feedback={shlex.quote(arguments.out)} to any command that reads this log."
    )
    return 0
