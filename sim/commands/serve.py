"""The `evolvesim serve` command."""

import shlex
from argparse import Namespace
from pathlib import Path

from sim.commands.terminal import Terminal
from sim.core.files import SERVER_STATE
from sim.workflows.serve.access import Address
from sim.workflows.serve.driver import run_server


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Serve until the process is interrupted, and return the exit status."""
    words = list(arguments.words)
    run = words.pop(0) if words and ("=" not in words[0] or Path(words[0]).is_dir()) else None
    address = Address(arguments.host, arguments.port)
    try:
        run_server(run, arguments.config, words, address, arguments.out, arguments.resume, terminal)
    except KeyboardInterrupt:
        if not (terminal.directory and (terminal.directory / SERVER_STATE).exists()):
            raise
        again = ["evolvesim", "serve", "--out", str(terminal.directory), "--resume"]
        terminal.note(
            f"Stopped. To go on: {shlex.join([*again, '--host', address.host, '--port', str(address.port)])}"
        )
    return 0
