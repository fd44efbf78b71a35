"""The checked config of a run, with the classes and options of its strategy and triggers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sim.config.credentials import refuse_credentials
from sim.config.inheritance import combine
from sim.config.layers import Layer, Overrides, Tree, read_config, read_overrides, suggestion
from sim.config.schema import MOST_QUERIES, Config
from sim.config.unused import refuse_unsupported
from sim.config.validation import validate
from sim.errors import InputError
from sim.fisher_analysis.file import FISHER_OPTION, locate_fisher
from strategies import Options, Strategy, Trigger
from strategies.combination import resolve, with_policy
from strategies.registry import TRIGGERS, StrategyError, find, find_trigger, known_names, split

Parts = Mapping[str, tuple[type[Strategy], Options]]
Triggers = Mapping[str, tuple[type[Trigger], Options]]


def load_config(
    source: str | Path = "demo", overrides: Overrides = (), below: Sequence[Layer] = ()
) -> Config:
    file, changes = [*below, *read_config(source)], read_overrides(overrides)
    config = validate(Config, combine([*file, Layer(changes)]))
    # The file's options for a class of its own lapse once an override takes that class away.
    lapsed = set(combine(file).get("params") or ()) - set(changes.get("params") or ())
    return complete(config, may_be_unused=lapsed if {"strategy", "trigger"} & set(changes) else set())


def complete(config: Config, may_be_unused: set[str]) -> Config:
    """`config` with whole paths, with every option in use spelt out, and with the length of its log."""
    refuse_unsupported(config)
    params: Tree = {name: options.model_dump(mode="json") for name, options in options_in_use(config).items()}
    refuse_credentials(params, "params")  # A plug-in's default may come from the environment.
    for name, settings in config.params.items():
        if name in params:
            continue
        if name in (names := [*known_names(), *TRIGGERS]):
            with as_input_error():
                validate((TRIGGERS.get(name) or find(name)[1]).Options, settings, f"params.{name}.")
            params[name] = settings
        elif name not in may_be_unused:
            known = [f"params.{part}" for part in [*params, *names]]
            raise InputError(
                f"Unknown key 'params.{name}': no strategy part or trigger has that name."
                + suggestion(f"params.{name}", known)
            )
    changes: Tree = {key: "+".join(split(getattr(config, key))) for key in ("strategy", "trigger")}
    if config.stream.log:
        from sim.data.log import episodes_in_log  # Only then is pyarrow worth its import.

        changes["stream"] = config.stream.model_copy(update={"episodes": episodes_in_log(config)})
    elif config.task == "qa" and (queries := config.stream.episodes * config.stream.size) > MOST_QUERIES:
        raise InputError(
            f"stream.episodes × stream.size makes {queries:,} queries; the limit is {MOST_QUERIES:,}."
        )
    return config.model_copy(update=changes | {"params": params})


def without_idle_options(config: Config) -> Config:
    """`config` must be complete."""
    return config.model_copy(
        update={"params": {name: config.params[name] for name in options_in_use(config)}}
    )


def options_in_use(config: Config) -> dict[str, Options]:
    parts, triggers = parts_of(config), triggers_of(config)
    if shared := set(parts) & set(triggers):
        raise InputError(f"A strategy and a trigger are both named '{shared.pop()}'. Set another `name`.")
    return {name: options for group in (parts, triggers) for name, (_, options) in group.items()}


def parts_of(config: Config) -> Parts:
    with as_input_error():
        classes = resolve(config.strategy, config.cluster.zero_stage)
    if config.task == "dialogue" and (serving := with_policy(classes)):
        raise InputError(f"'{serving[0]}' is for question answering: the dialogue task serves no queries.")
    return {name: (part, _options(name, part.Options, config)) for name, part in classes.items()}


def triggers_of(config: Config) -> Triggers:
    with as_input_error():
        found = list(map(find_trigger, split(config.trigger)))
    if len(dict(found)) < len(found):
        raise InputError(f"trigger={config.trigger} has two triggers of one name.")
    return {name: (trigger, _options(name, trigger.Options, config)) for name, trigger in found}


def _options(name: str, schema: type[Options], config: Config) -> Options:
    options = validate(schema, config.params.get(name, {}), f"params.{name}.")
    if path := getattr(options, FISHER_OPTION, None):
        return options.model_copy(update={FISHER_OPTION: locate_fisher(path)})
    return options


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except StrategyError as error:
        raise InputError(str(error)) from error
