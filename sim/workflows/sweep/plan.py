"""A config and a space, checked against each other before any trial starts."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sim.config.inheritance import combine
from sim.config.layers import (
    ConfigSource,
    Layer,
    Overrides,
    Tree,
    flatten,
    merge,
    nest,
    read_config,
    read_overrides,
    suggestion,
)
from sim.config.row_settings import with_own_settings
from sim.config.schema import COMMAND_SECTIONS, MOST_TRIALS, Config
from sim.config.validation import fields
from sim.core.errors import InputError
from sim.resolve.components import Components, validated, why_unused
from sim.resolve.inference import with_inferred
from sim.resolve.load import complete, options_in_use, parts_of, without_idle_options
from sim.results.storage.space import Point, Range, Space
from sim.workflows.sweep.declarations import SAMPLERS
from strategies.registry import TRIGGERS

DEFAULT_TRIALS = 12
CANNOT_VARY = {
    **dict.fromkeys((*COMMAND_SECTIONS, "checkpoint"), "no trial reads it"),
    "pretrain": "all trials start from one f_0",
    **dict.fromkeys(
        ("cluster.local", "cluster.workers", "cluster.threads", "cluster.max_cores", "cluster.device"),
        "trials share their processes, and it does not change the mathematics",
    ),
    **dict.fromkeys(("task", "scorer", "metrics"), "it is what the trials are compared by"),
    "stream.source": "all trials must meet one kind of stream",
    "eval.pool": "trials see only the validation pool",
    **dict.fromkeys(
        ("data.split_seed", "data.split_by", "stream.part", "stream.first_part", "stream.last_part"),
        "one trial's validation data would be another's test set",
    ),
}


@dataclass(frozen=True)
class SweepPlan:
    """A sweep's checked settings and space, from which each trial's config is made."""

    layers: list[Layer]
    """The settings that all trials share."""
    space: Space
    named_parts: set[str]
    """The parts that may have options in `layers` though a trial's strategy lacks them."""

    @property
    def config(self) -> Config:
        """The config with the first value of each searched key, and every tried strategy's options."""
        params: Tree = {}
        configs = [self._complete(point) for point in self.strategies]
        for config in configs:
            in_use = options_in_use(config)
            params |= config.params | {name: params[name] for name in params if name not in in_use}
        return configs[0].model_copy(update={"params": params})

    @property
    def corner(self) -> Point:
        """The point with the first value of each searched key."""
        return {key: dimension.grid(2)[0] for key, dimension in self.space.dimensions.items()}

    @property
    def strategies(self) -> list[Point]:
        """`corner`, with each of the strategies that are tried."""
        searched = self.space.dimensions.get("strategy")
        return [self.corner | {"strategy": text} for text in searched.grid(2)] if searched else [self.corner]

    @property
    def trials(self) -> int:
        """The number of trials to run."""
        rules = self.config.sweep
        if rules.search != "grid":
            return rules.trials or DEFAULT_TRIALS
        size = math.prod(len(values.grid(rules.grid_points)) for values in self.space.dimensions.values())
        if size > MOST_TRIALS:
            raise InputError(
                f"The grid has {size:,} points, and the limit is {MOST_TRIALS:,}. Use sweep.search=random."
            )
        return min(size, rules.trials or size)

    def config_at(self, point: Point, pool: str = "validation") -> Config:
        """Return a trial's config. On a log, trials never see the later rows, which test the choice."""
        config = self._validated(point | {"eval.pool": pool})
        if pool == "test" and config.stream.log and not (config.stream.part or config.stream.last_part):
            config = self._validated(point | {"eval.pool": pool, "stream.part": "later"})
        return without_idle_options(complete(with_own_settings(config), self.named_parts))

    def in_use(self, point: Point) -> Point:
        """Return `point` without the keys that its strategy ignores."""
        try:
            config = self._complete(point)
        except InputError:
            return point  # Its trial will fail, and say why.
        return {key: value for key, value in point.items() if not _why_ignored(key, config)}

    def _complete(self, point: Point) -> Config:
        return complete(self._validated(point), self.named_parts)

    def _validated(self, point: Point) -> Config:
        return validated([*self.layers, Layer(nest(point))])


def plan_sweep(
    source: ConfigSource,
    overrides: Overrides,
    space: Space,
    trials: int | None,
    earlier: Sequence[Layer] = (),
) -> SweepPlan:
    """Check a config and a space against each other, and return the plan.

    Args:
        source: The config's name or file.
        overrides: Settings that win over the space, and so pin a searched key.
        space: What to search. Its fixed values win over the config.
        trials: How many trials to run, or None for `sweep.trials`.
        earlier: The settings that a resumed sweep keeps, unless they are given anew.
    """
    changes = read_overrides(overrides)
    files = with_inferred(read_config(source), [Layer(changes)])
    pinned = flatten(changes)
    space = Space(
        dimensions={key: values for key, values in space.dimensions.items() if key not in pinned},
        fixed={key: value for key, value in space.fixed.items() if key not in pinned},
        is_grid=space.is_grid,
    )
    _check_keys(space)
    if (pinned | space.fixed).get("stream.part"):
        raise InputError(
            "stream.part cannot be set: a sweep tunes on the earlier half, and tests on the later."
        )
    grid = {"sweep.search": "grid"} if space.is_grid and not earlier else {}
    layers = [
        *earlier,
        *files,
        Layer(nest(grid | space.fixed)),
        Layer(changes),
        Layer(nest({} if trials is None else {"sweep.trials": trials})),
        # A config may be an earlier sweep's `best.yaml`, which names the half that it was tested on.
        Layer(nest({"stream.part": flatten(combine(earlier)).get("stream.part")})),
    ]
    file, tree = combine(files), combine(layers)
    plan = SweepPlan(layers, space, _parts_named(merge(tree, nest(dict.fromkeys(space.dimensions)))))
    configs = _probe(plan)
    _check_test_options(space, Components(configs[0]))
    for key in [*space.dimensions, *(key for key in space.fixed if key.startswith("params."))]:
        reasons = [_why_ignored(key, config) for config in configs]
        if all(reasons):
            raise InputError(f"The space has {key}, but {reasons[0]}.")
    # Options must be those of some part. The file's may be for a class of its own that is not tried.
    names_a_class = re.search("[.:]", str(file.get("strategy")))
    lapsed = _parts_named(file) - _parts_named(changes) if names_a_class else set()
    used = {name for config in configs for name in options_in_use(config)}
    complete(plan._validated(plan.corner), used | lapsed)
    return plan


def _parts_named(tree: Tree) -> set[str]:
    return set(tree["params"]) if isinstance(tree.get("params"), dict) else set()


def _check_keys(space: Space) -> None:
    for key in [*space.dimensions, *space.fixed]:
        owner, _, last = key.rpartition(".")
        holds_a_value = owner.count(".") == 2 if key.startswith("params.") else owner in dict(fields(Config))
        hint = suggestion(last, SAMPLERS)
        if holds_a_value and (hint or last in ("min", "max", "low", "high")):
            raise InputError(
                f"In the space, {owner} has '{last}', which is not a way to draw values."
                + (hint or f" Use one of {', '.join(SAMPLERS)}.")
            )
    for searched, values in space.dimensions.items():
        # A choice may be a whole group of keys.
        for key in [searched, *(key for value in values.grid(2) for key in flatten({searched: value}))]:
            if reason := CANNOT_VARY.get(key) or CANNOT_VARY.get(key.partition(".")[0]):
                raise InputError(f"{key} cannot be searched: {reason}.")
    if not space.dimensions:
        raise InputError("The space leaves nothing to search. Give a key a range or a list of choices.")


def _check_test_options(space: Space, components: Components) -> None:
    task = components.task
    fixed = {f"{task.name}.{option}" for option in task.test_options}
    fixed |= {plugin.name for plugin in (task.judge.scorer, *components.metrics)}
    for searched, values in space.dimensions.items():
        for key in (key for value in values.grid(2) for key in flatten({searched: value})):
            if {key, key.partition(".")[0]} & fixed:
                raise InputError(f"{key} cannot be searched: it sets how hard the test is.")


def _probe(plan: SweepPlan) -> list[Config]:
    """Return each strategy's configs at each choice and at both ends of each range. All must be valid."""
    configs = []
    for corner in plan.strategies:
        configs.append(plan.config_at(corner))
        values = flatten(configs[-1].model_dump())
        for key, dimension in plan.space.dimensions.items():
            if key != "strategy":
                configs += [plan.config_at(corner | {key: value}) for value in dimension.grid(2)[1:]]
            if isinstance(dimension, Range) and type(values.get(key)) is int:
                dimension.whole = True  # So that `loguniform` serves for a size too.
    return configs


def _why_ignored(key: str, config: Config) -> str | None:
    section, _, rest = key.partition(".")
    parts, part = parts_of(config), rest.partition(".")[0]
    if section == "params" and part in TRIGGERS and part not in options_in_use(config):
        return f"the trigger is {config.trigger}, which would ignore it"
    if config.stream.log and key in ("stream.episodes", "stream.alpha", "stream.beta", "stream.gamma"):
        return "stream.log takes its place"
    if section == "params" and part and part not in options_in_use(config):
        return f"the strategy {'+'.join(parts)} has no part '{part}' and would ignore it"
    if section == "update" and not any(kind.trains_weights for kind, _ in parts.values()):
        return f"the strategy {'+'.join(parts)} never updates the weights and would ignore it"
    if section == "params" and part in parts:
        return parts[part][0].unused_options(parts[part][1]).get(rest.partition(".")[2])
    return why_unused(key, config, Components(config))
