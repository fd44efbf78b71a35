"""The checked config of a run, with its strategy's classes and options."""

from collections.abc import Mapping
from pathlib import Path

from sim.config.layers import Overrides, Tree, merge, read_config, read_overrides, suggestion
from sim.config.schema import Config
from sim.config.validation import validate
from sim.errors import InputError
from sim.fisher_analysis.file import FISHER_OPTION, locate_fisher
from strategies import Options, Strategy
from strategies.combination import resolve
from strategies.registry import StrategyError, find, known_names, split

Parts = Mapping[str, tuple[type[Strategy], Options]]


def load_config(source: str | Path = "demo", overrides: Overrides = ()) -> Config:
    tree, changes = read_config(source), read_overrides(overrides)
    config = validate(Config, merge(tree, changes))
    # The file's options for a class of its own lapse once an override takes that class away.
    lapsed = (
        set(tree.get("params") or ()) - set(changes.get("params") or ()) if "strategy" in changes else set()
    )
    return complete(config, may_be_unused=lapsed)


def complete(config: Config, may_be_unused: set[str]) -> Config:
    """`config` with whole paths in its strategy, and with every option of that strategy's parts spelt out."""
    params: Tree = {name: options.model_dump(mode="json") for name, (_, options) in parts_of(config).items()}
    for name, settings in config.params.items():
        if name in params:
            continue
        if name in known_names():
            validate(_find(name).Options, settings, f"params.{name}.")
            params[name] = settings
        elif name not in may_be_unused:
            known = [f"params.{part}" for part in [*params, *known_names()]]
            raise InputError(
                f"Unknown key 'params.{name}': no strategy part has that name."
                + suggestion(f"params.{name}", known)
            )
    return config.model_copy(update={"strategy": "+".join(split(config.strategy)), "params": params})


def parts_of(config: Config) -> Parts:
    try:
        classes = resolve(config.strategy, config.cluster.zero_stage)
    except StrategyError as error:
        raise InputError(str(error)) from error
    return {name: (part, _options(name, part, config.params.get(name, {}))) for name, part in classes.items()}


def _options(name: str, part: type[Strategy], settings: Tree) -> Options:
    options = validate(part.Options, settings, f"params.{name}.")
    if path := getattr(options, FISHER_OPTION, None):
        return options.model_copy(update={FISHER_OPTION: locate_fisher(path)})
    return options


def _find(name: str) -> type[Strategy]:
    try:
        return find(name)[1]
    except StrategyError as error:
        raise InputError(str(error)) from error
