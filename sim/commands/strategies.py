"""The `evolvesim strategies` command."""

import inspect
from argparse import Namespace

from sim.commands.terminal import Terminal
from sim.config.credentials import is_credential
from sim.core.errors import InputError
from sim.core.wording import as_typed
from strategies.loading import PluginError
from strategies.registry import TRIGGERS, find, find_trigger, known_strategies, split

TRAITS = {
    "alone": "Combines with no other part.",
    "needs_replay": "Needs er or mir.",
    "second_order": "Needs ZeRO stage 1 or 2.",
}


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """List the strategy parts and triggers with their options, and return the exit status."""
    named = [part for text in arguments.parts for part in split(text)]
    for reference in named or [*known_strategies(), *TRIGGERS]:
        try:
            name, part = find_trigger(reference) if reference in TRIGGERS else find(reference)
        except PluginError as error:
            if arguments.parts:
                raise InputError(str(error)) from error
            terminal.warn(str(error))  # One broken package should not hide the others.
            continue
        summary = inspect.cleandoc(part.__doc__ or "").partition("\n")[0]
        traits = [text for trait, text in TRAITS.items() if getattr(part, trait, False)]
        terminal.note(f"trigger={name}" if name in TRIGGERS else name, style="bold")
        terminal.note("  " + " ".join([summary, *traits]))
        for option, field in part.Options.model_fields.items():
            default = "(required)" if field.is_required() else field.get_default(call_default_factory=True)
            default = "***" if not field.is_required() and is_credential(option, default) else default
            setting = f"params.{name}.{option}={as_typed(default)}"
            terminal.note(f"    {setting:<36} {field.description or ''}".rstrip())
        terminal.note("")
    return 0
