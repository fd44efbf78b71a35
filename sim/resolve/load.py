"""The checked config of a run, with the classes and options of its strategy and triggers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import create_model

from sim.config.credentials import refuse_credentials
from sim.config.inheritance import combine
from sim.config.layers import ConfigSource, Layer, Overrides, Tree, read_config, read_overrides, suggestion
from sim.config.row_settings import with_own_settings
from sim.config.schema import MOST_EPISODES, Config, FixedKeys, StreamConfig
from sim.config.validation import options_of, validate
from sim.core.errors import InputError
from sim.data.logs.events import count_episodes
from sim.data.logs.parts import episodes_in_log
from sim.metrics.scorecard import Scorecard
from sim.resolve.components import BUILT_IN, Components, as_input_error, blaming_input, validated
from sim.resolve.inference import with_inferred
from sim.results.storage.fisher_file import FISHER_OPTION, locate_fisher
from sim.tasks.builtin import TASKS
from sim.tasks.reading import read_log, sources_of
from strategies import Options, Strategy, Trigger
from strategies.combination import resolve
from strategies.loading import located
from strategies.registry import TRIGGERS, find, find_trigger, known_strategies, split

Parts = Mapping[str, tuple[type[Strategy], Options]]
Triggers = Mapping[str, tuple[type[Trigger], Options]]


def load_config(
    source: ConfigSource = "demo", overrides: Overrides = (), below: Sequence[Layer] = ()
) -> Config:
    """Return the checked and complete config of one run.

    Args:
        source: A built-in config's name, a YAML file, or a log.
        overrides: Settings that win over it, as `key=value` texts or as a mapping with dotted keys.
        below: Layers that it wins over, such as what a resumed run keeps.

    Example:
        >>> load_config("demo", ["strategy=er+l2", "params.l2.lam=0.5"]).params["l2"]["lam"]
        0.5
    """
    changes = read_overrides(overrides)
    files = with_inferred([*below, *read_config(source)], [Layer(changes)])
    config = with_own_settings(validated([*files, Layer(changes)]))
    # A file's options for a class of its own lapse once an override takes that class away.
    lapsed = set(combine(files).get("params") or ()) - set(changes.get("params") or ())
    return complete(config, may_be_unused=lapsed if {"strategy", "trigger"} & set(changes) else set())


def complete(config: Config, may_be_unused: set[str]) -> Config:
    """Return `config` with whole paths, with every option in use spelt out, and with its log's length.

    Args:
        config: A config that has passed its schema.
        may_be_unused: The names under `params` that are dropped, and not refused, if no part has them.
    """
    components = Components(config)
    components.stream.check(config)
    serving = [name for name, (part, _) in parts_of(config).items() if responds(part)]
    if serving and not components.stream.serves:
        raise InputError(f"'{serving[0]}' changes served answers, and task={config.task} serves no queries.")
    for name, (part, options) in parts_of(config).items():
        if part.needs_prompts and not components.task.takes_shots:
            raise InputError(f"'{name}' adds examples to prompts, and task={config.task} takes none.")
        if config.model.endpoint and part.needs_ranks(options, components.task.has_labels):
            raise InputError(
                f"'{name}' trains weights, and model.endpoint gives none. Use few_shot, memory or frozen, "
                "or give the model's own files as model.name."
            )
        if part.needs_labels and not components.task.has_labels:
            raise InputError(f"'{name}' is for classifiers, and task={config.task} has no labels.")
    _check_weights(config, components.scorecard)
    changes = {
        "strategy": "+".join(split(config.strategy)),
        "trigger": "+".join(split(config.trigger)),
        "task": located(config.task),
        "scorer": config.scorer and located(config.scorer),
        "metrics": list(map(located, config.metrics)),
        "stream": _stream(config, components),
        "params": _params(config, components, may_be_unused),
    }
    return config.model_copy(update=changes | _plugin_sections(config, components))


def _stream(config: Config, components: Components) -> StreamConfig:
    """Return the `stream` section with as many episodes as its log makes, if it has one."""
    stream = config.stream
    changes: Tree = {"source": stream.source and located(stream.source)}
    if stream.first_part and any(role.startswith("upstream") for role, _ in sources_of(components.task)):
        changes["first_part"] = 0.0
    if stream.served:  # It replaces `stream.log`, which may be gone.
        changes["episodes"] = episodes = count_episodes(Path(stream.served))
        if episodes > MOST_EPISODES:
            raise InputError(f"{stream.served} has {episodes:,} episodes; the limit is {MOST_EPISODES:,}.")
    elif stream.log:
        with blaming_input(components.classes):
            length = len(read_log(components.task).samples)
        changes["episodes"] = episodes_in_log(
            config.model_copy(update={"stream": stream.model_copy(update=changes)}), length
        )
    return stream.model_copy(update=changes)


def _params(config: Config, components: Components, may_be_unused: set[str]) -> Tree:
    params: Tree = {name: options.model_dump(mode="json") for name, options in options_in_use(config).items()}
    refuse_credentials(params, "params")  # A plug-in's default may come from the environment.
    for name, settings in config.params.items():
        if name in params:
            continue
        names = [*known_strategies(), *TRIGGERS]
        if name in names:
            with as_input_error():
                validate((TRIGGERS.get(name) or find(name)[1]).Options, settings, f"params.{name}.")
            params[name] = settings
        elif components.has_section(name):
            raise InputError(f"Unknown key 'params.{name}': give its options as {name}.OPTION.")
        elif name not in may_be_unused:
            known = [f"params.{part}" for part in [*params, *names]]
            raise InputError(
                f"Unknown key 'params.{name}': no strategy part or trigger has that name."
                + suggestion(f"params.{name}", known)
            )
    return params


def _plugin_sections(config: Config, components: Components) -> Tree:
    """Check the sections that are not every config's, and return those in use with every option."""
    in_use = {plugin.name: plugin for plugin in components.configurable if plugin.Options.model_fields}
    known = BUILT_IN | in_use
    for name, settings in config.plugin_sections.items():
        if name not in known:
            sections: Tree = {name: (plugin.Options, None) for name, plugin in known.items()}
            validate(
                create_model("Keys", __base__=FixedKeys, **sections), {name: settings, "model": config.model}
            )
        options_of(known[name], config)
    sections = {name: options_of(plugin, config).model_dump(mode="json") for name, plugin in in_use.items()}
    refuse_credentials(sections)
    return sections


def _check_weights(config: Config, card: Scorecard) -> None:
    known = {
        metric.name: metric.definition() for task in TASKS.values() for metric in task.metrics
    } | card.by_key
    known |= {column: card.by_key[key] for column, key in card.means.items()}
    for key, weight in config.sweep.weights.items():
        if key not in known:
            metrics = ", ".join([*card.by_key, *card.means])
            raise InputError(f"Unknown key 'sweep.weights.{key}'. The metrics are {metrics}.")
        if known[key].lower_is_better and weight > 0:
            raise InputError(
                f"sweep.weights.{key}={weight:g} cannot be used: lower is better, so give 0 or less."
            )


def without_idle_options(config: Config) -> Config:
    """Return a complete config without the options of the parts and triggers that it does not use."""
    return config.model_copy(
        update={"params": {name: config.params[name] for name in options_in_use(config)}}
    )


def options_in_use(config: Config) -> dict[str, Options]:
    """Return the options of each strategy part and trigger of a config, by name."""
    parts = parts_of(config)
    triggers = triggers_of(config)
    if shared := set(parts) & set(triggers):
        raise InputError(f"A strategy and a trigger are both named '{shared.pop()}'. Set another `name`.")
    return {name: options for group in (parts, triggers) for name, (_, options) in group.items()}


def parts_of(config: Config) -> Parts:
    """Return the class and the options of each part of a config's strategy, by name."""
    with as_input_error():
        classes = resolve(config.strategy, config.cluster.zero_stage)
    return {name: (part, _options(name, part.Options, config)) for name, part in classes.items()}


def responds(part: type[Strategy]) -> bool:
    """Tell whether a strategy part has a responder."""
    return part.policy is not Strategy.policy


def triggers_of(config: Config) -> Triggers:
    """Return the class and the options of each trigger of a config, by name."""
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
