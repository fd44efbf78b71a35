"""A decision, as the terminal shows it."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sim.commands.terminal import Terminal

if TYPE_CHECKING:  # It imports pandas.
    from sim.results.advice.writer import Advice


def print_decision(terminal: Terminal, advice: "Advice") -> None:
    """Print a decision and its reasons."""
    terminal.note(advice.headline, style="bold")
    for heading, sentences in {"": advice.summary, **advice.reasons}.items():
        if heading:
            terminal.note(f"\n{heading}", style="bold")
        for sentence in sentences:
            terminal.paragraph(sentence, indent=2)


def print_next_steps(terminal: Terminal, advice: "Advice") -> None:
    """Print what to try next, with each command on a line of its own."""
    if advice.steps:
        terminal.note("\nWhat to try next", style="bold")
    for step in advice.steps:
        terminal.paragraph(step.text, indent=2)
        if step.command:
            terminal.note(f"    {_runnable(step.command)}", style="cyan")


def _runnable(command: str) -> str:
    """Return a command as it is best typed here: with short paths, and also if no environment is active."""
    words, program = shlex.split(command), Path(sys.executable).with_name("evolvesim")
    if program.exists() and not shutil.which("evolvesim"):
        words[0] = str(program)
    here = f"{Path.cwd()}/"
    # The ./ keeps a name from being taken for a flag or a built-in config.
    return shlex.join(word.replace(here, "./", 1) if word.startswith(here) else word for word in words)
