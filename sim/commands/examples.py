"""The `evolvesim examples` command."""

import shutil
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from sim.commands.terminal import Terminal
from sim.core.errors import InputError


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Copy the example files that come with the package, and return the exit status."""
    folder = Path(arguments.folder).expanduser()
    if folder.exists():
        raise InputError(f"{folder} already exists, and is never overwritten. Use it, or name a new folder.")
    try:
        folder.mkdir(parents=True)
        for file in files("evolvesim_examples").iterdir():
            if file.is_file():
                shutil.copyfile(str(file), folder / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    terminal.note(f"Examples: {folder.absolute()}")
    return 0
