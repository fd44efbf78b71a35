"""The `evolvesim export` command."""

from argparse import Namespace
from pathlib import Path

from sim.commands.terminal import Terminal
from sim.models.exports import REFIT_CODE
from sim.workflows.export import export_model


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Write a version as a model folder, and return the exit status."""
    title = export_model(arguments.source, arguments.version, arguments.out, arguments.weights_only)
    out = Path(arguments.out).expanduser().absolute()
    terminal.note(f"Wrote {title} to {out}")
    trust = ", given trust_remote_code=True" if (out / REFIT_CODE).exists() else ""
    terminal.note(f"transformers' `pipeline` and `from_pretrained` load it{trust}.")
    return 0
