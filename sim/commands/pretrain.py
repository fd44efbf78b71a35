"""The `evolvesim pretrain` command."""

import shlex
from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.resolve.load import load_config
from sim.results.storage.changes import inherited_settings
from sim.results.storage.directory import CONFIG_FILE


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Train f_0, print how to simulate it, and return the exit status."""
    earlier = inherited_settings(arguments.out if arguments.resume else None)
    config = load_config(arguments.config, arguments.settings, [earlier])
    from sim.workflows.pretrain import pretrain  # Bad input need not wait for its imports.

    model = pretrain(config, arguments.out, arguments.resume, terminal)
    command = ["evolvesim", "run", "--config", str(model.parent / CONFIG_FILE), f"model.name={model}"]
    if config.data.corpus == "generated":
        command.append("data.corpus=generated")
    terminal.note(f"Model: {model}\nSimulate it: {shlex.join(command)}")
    return 0
