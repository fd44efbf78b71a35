"""The task, scorer, metrics and stream that a config names, each with its options."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cluster.errors import TrainingError
from cluster.plugins import blaming
from sim.config.inheritance import combine
from sim.config.layers import Layer, merge, nest
from sim.config.schema import Config, FixedKeys
from sim.config.validation import changed_keys, checked_data, options_of, validate
from sim.core.errors import InputError
from sim.data.pools import LATER
from sim.metrics.base import Metric
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.scorers.base import Scorer
from sim.scorers.builtin import SCORERS
from sim.streams.base import Stream
from sim.streams.builtin import STREAMS, Log
from sim.streams.served import Served
from sim.tasks.base import Task, scorecard_of
from sim.tasks.builtin import TASKS
from strategies.loading import P, PluginError, find_plugin
from strategies.plugin import Plugin

BUILT_IN: dict[str, type[Plugin]] = {**TASKS, **SCORERS, **METRICS, **STREAMS}
RESERVED_COLUMNS = (
    *("episode", "strategy", "status", "seed", "seeds", "error", "trial", "rank", "verdict", "pareto"),
    *("score", "gain", "released", "refused", "auroc", "started", "ended", "team", "nodes", "progress"),
)
"""The columns of results' tables, which no metric can have as its key."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """Report a plug-in that cannot be loaded as the user's mistake."""
    try:
        yield
    except PluginError as error:
        raise InputError(str(error)) from error


@contextmanager
def blaming_input(classes: Iterable[type]) -> Iterator[None]:
    """Report an exception in a user's class, before any run has started, by that user's files and lines."""
    try:
        with blaming(classes):
            yield
    except TrainingError as error:
        raise InputError(f"Cannot start: {error}") from error


def validated(layers: Sequence[Layer]) -> Config:
    """Return the config that `layers` make, over the defaults of its task and with that task's lists."""
    tree = combine(layers)
    task = _find(validate(Config, tree).task, Task, TASKS)
    tree = merge(nest(task.defaults), tree)
    return validate(Config, tree | {"data": checked_data(tree.get("data", {}), task.data_roles)})


def task_of(config: Config) -> Task:
    """Return the task with its scorer. Its model is not opened yet."""
    task = _find(config.task, Task, TASKS)
    scorer = _find(config.scorer, Scorer, SCORERS) if config.scorer else None
    return task(options_of(task, config), config, scorer(options_of(scorer, config)) if scorer else None)


def scorer_named(reference: str | Callable[..., Any], options: Mapping[str, Any]) -> Scorer:
    """Return the scorer of a name, a file or a function, with these options."""
    scorer = Scorer.from_function(reference) if callable(reference) else _find(reference, Scorer, SCORERS)
    return scorer(validate(scorer.Options, options, f"{scorer.name}."))


class Components:
    """The plug-ins that define what a run tests. All runs of a comparison or a sweep share them."""

    def __init__(self, config: Config) -> None:
        self.task = task = task_of(config)
        default = Log if config.stream.log and task.stream.serves else task.stream
        chosen = _find(config.stream.source, Stream, STREAMS) if config.stream.source else default
        self.stream = Served if config.stream.served and task.stream.serves else chosen
        if self.stream.serves and not task.stream.serves:
            raise InputError(f"stream.source={config.stream.source} serves queries; task={task.name} cannot.")
        self.stream_options = options_of(self.stream, config)
        added = ["ekg", "far"] if task.abstains else []
        if config.stream.holds_out:
            added.append(LATER)
        added += ["forgetting", "bwt", *config.metrics]
        metrics = list(dict.fromkeys([*task.metrics, *(_find(name, Metric, METRICS) for name in added)]))
        self.metrics = [metric(options_of(metric, config)) for metric in metrics]
        scorer = type(task.judge.scorer)
        scorers = [scorer] if config.scorer or scorer not in SCORERS.values() else []
        self.configurable: list[type[Plugin]] = [type(task), *scorers, *metrics, chosen]
        """The classes whose options the config can set."""
        self.classes = list(dict.fromkeys([*self.configurable, self.stream, scorer]))
        self._check_names()
        self.scorecard: Scorecard = scorecard_of(metrics, self.stream)
        if not any(metric.role == "forgetting" for metric in metrics):
            raise InputError(f'One of the metrics of task={task.name} must have role = "forgetting".')

    def has_section(self, name: str) -> bool:
        """Tell whether the config's section of this name holds the options of one of them."""
        return any(plugin.name == name for plugin in self.configurable)

    def _check_names(self) -> None:
        names = [plugin.name for plugin in self.configurable]
        for plugin in self.configurable:
            is_a_key = plugin.name in FixedKeys.model_fields and plugin.Options.model_fields
            is_a_column = issubclass(plugin, Metric) and plugin.name in RESERVED_COLUMNS
            if names.count(plugin.name) > 1 or is_a_key or is_a_column:
                raise InputError(
                    f"The name '{plugin.name}' of {plugin.__name__} is taken. Set another `name`."
                )


def _find(reference: str, base: type[P], known: Mapping[str, type[P]]) -> type[P]:
    with as_input_error():
        return find_plugin(reference, base, known)


def why_unused(key: str, config: Config, components: Components) -> str | None:
    """Return why `key` has no effect, or None if it has one."""
    section, task = key.partition(".")[0], components.task
    is_idle = section in config.plugin_sections and not components.has_section(section)
    if is_idle or key in task.ignored_keys or (key == "model.abstention" and not task.abstains):
        return f"the {task.name} task ignores it"
    if key in ("update.head_lr", "pretrain.head_lr") and not task.has_labels:
        return f"the {task.name} task has no head of labels"
    if key in ("model.lora.alpha", "model.lora.targets") and not config.model.lora.rank:
        return "it is ignored unless model.lora.rank is set"
    if key == "stream.part" and not config.stream.log:
        return "it is ignored unless stream.log is set"
    return None


def unused_keys(config: Config, components: Components) -> list[str]:
    """Return a warning for each key that is set and has no effect."""
    keys = changed_keys(config)
    for name in config.plugin_sections.keys() & BUILT_IN.keys():
        if not components.has_section(name):
            keys += [f"{name}.{key}" for key in changed_keys(options_of(BUILT_IN[name], config))]
    reasons = {key: why_unused(key, config, components) for key in keys}
    return [f"{key} is set, but {reason}." for key, reason in reasons.items() if reason]
