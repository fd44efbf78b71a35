"""The rows of a comparison, each with the config of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from sim.config.layers import (
    ConfigSource,
    Layer,
    Overrides,
    Tree,
    flatten,
    read_config,
    read_overrides,
    read_yaml,
)
from sim.config.row_settings import HOW_TO_TAG, LOGGED, Key, RowSettings, config_of_row, parse_label, row_key
from sim.config.schema import Config, shared_settings
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.resolve.components import as_input_error, validated
from sim.resolve.inference import with_inferred
from sim.resolve.load import complete, without_idle_options
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.changes import inherited_settings
from sim.results.storage.directory import CONFIG_FILE, slug
from strategies.registry import find, find_trigger, split

NO_UPDATE = "frozen"
TUNED = "@tuned-"
"""How the tag of a row begins that a search has made."""


@dataclass(frozen=True)
class Row:
    """A row of a comparison: its label, the folder of its runs, and their config."""

    label: str
    folder: str
    config: Config
    tuned: Tree = field(default_factory=dict)
    """If a search made it: its entry of `compare.settings`."""

    @property
    def trains_weights(self) -> bool:
        return ResolvedConfig(self.config).trains_weights


@dataclass(frozen=True)
class ComparisonPlan:
    """A comparison's shared config, its rows, and the label of its baseline."""

    config: Config
    rows: list[Row]
    baseline: str
    given: Config
    """The config that its rows are made from."""
    are_default: bool
    """Whether the rows are those of a built-in config, and not the user's choice."""

    @property
    def seeds(self) -> list[int]:
        return [self.config.seed + offset for offset in range(self.config.compare.seeds)]

    def only(self, rows: list[Row]) -> Self:
        """Return it with only these of its rows."""
        rules = self.config.compare.model_copy(update={"strategies": [row.label for row in rows]})
        return replace(self, config=self.config.model_copy(update={"compare": rules}), rows=rows)

    def extended(self, tuned: Sequence[Row], seeds: int) -> Self:
        """Return it with these rows of a search too, and with this many seeds."""
        rules, rows = self.config.compare, [*self.rows, *tuned]
        changes = {
            "strategies": [*rules.strategies, *(row.label for row in tuned)],
            "settings": rules.settings | {row.label: row.tuned for row in tuned},
            "seeds": seeds,
        }
        config = self.config.model_copy(update={"compare": rules.model_copy(update=changes)})
        return replace(self, config=config, rows=rows)


def plan_comparison(
    source: ConfigSource,
    overrides: Overrides,
    strategies: list[str] | None,
    seeds: int | None,
    out: str | Path | None = None,
) -> ComparisonPlan:
    """Check a comparison's settings, and return the config of each of its rows.

    Args:
        source: The config's name or file.
        overrides: Settings that win over it.
        strategies: The rows' labels, or None for `compare.strategies`.
        seeds: How many runs each row has, or None for `compare.seeds`.
        out: The folder of an earlier attempt, whose pools and stream are kept.
    """
    changes = read_overrides(overrides)
    if "strategy" in changes:
        raise InputError("A comparison takes its rows from --strategies A,B,..., and not from `strategy`.")
    flags = {"strategies": strategies, "seeds": seeds}
    given = {name: value for name, value in flags.items() if value is not None}
    above = [Layer(changes), Layer({"compare": given})]
    layers = [*with_inferred([inherited_settings(out), *read_config(source)], above), *above]
    config = _with_earlier_trials(validated(layers), out)
    are_default = not any(
        "compare.strategies" in flatten(layer.settings) for layer in layers if not layer.built_in
    )
    labels = _labels(config)
    named_parts = _named_parts(config, list(labels))
    rows = [_row(label, config, named_parts) for label in labels.values()]
    by_folder: dict[str, Row] = {}
    for row in rows:
        twin = by_folder.setdefault(row.folder.casefold(), row)
        if twin is not row:
            raise InputError(
                f"'{twin.label}' and '{row.label}' differ only in case, and would share a folder on macOS."
            )
    wanted = config.compare.baseline
    if wanted is not None and row_key(wanted) not in labels:
        raise InputError(f"compare.baseline={wanted} is not one of the rows: {', '.join(labels.values())}.")
    # As the rows have them, with whole paths and every option.
    shared = {name: getattr(rows[0].config, name) for name in shared_settings(rows[0].config.model_dump())}
    shared["model"] = config.model
    baseline = labels.get(row_key(wanted or "er"), rows[0].label)
    return ComparisonPlan(config.model_copy(update=shared), rows, baseline, config, are_default)


def tuned_row(plan: ComparisonPlan, row: Row, changes: Tree) -> Row:
    """Return a row with other values for some dotted keys. Its label follows from its settings."""
    settings = (row.tuned or flatten(RowSettings.of(plan.given).for_tag(row.label))) | changes
    label = f"{parse_label(row.label)[0]}{TUNED}{digest(sorted(settings.items()))[:6]}"
    rules = plan.given.compare.model_copy(
        update={"settings": plan.given.compare.settings | {label: settings}}
    )
    config = plan.given.model_copy(update={"compare": rules})
    named_parts = _named_parts(config, [row_key(planned.label) for planned in plan.rows])
    return replace(_row(label, config, named_parts), tuned=settings)


def _with_earlier_trials(config: Config, out: str | Path | None) -> Config:
    """Add the rows that a search has found in `out`, for the strategies that are still compared."""
    file = Path(out or "").expanduser() / CONFIG_FILE
    if out is None or not file.is_file():
        return config
    rules, saved = config.compare, read_yaml(file, "config").get("compare", {})
    compared = {row_key(label)[0] for label in rules.strategies}
    found = {
        label: saved["settings"][label]
        for label in saved.get("strategies", ())
        if TUNED in label and label not in rules.strategies and row_key(label)[0] in compared
    }
    changes = {"strategies": [*rules.strategies, *found], "settings": rules.settings | found}
    return config.model_copy(update={"compare": rules.model_copy(update=changes)})


def _labels(config: Config) -> dict[Key, str]:
    """Return the label of each row that needs runs, by its key."""
    labels = [label.strip() for label in config.compare.strategies if label.strip()]
    if config.stream.log:  # That row needs no run, and is there whenever the log has replies.
        labels = [label for label in labels if label != LOGGED]
    if not labels:
        raise InputError("Nothing to compare. Give --strategies A,B,... or set compare.strategies.")
    if config.stream.holds_out and row_key(NO_UPDATE) not in map(row_key, labels):
        labels.insert(0, NO_UPDATE)
    by_key: dict[Key, str] = {}
    for label in labels:
        if row_key(label) in by_key:
            raise InputError(f"'{by_key[row_key(label)]}' and '{label}' are one row. Name it once.")
        by_key[row_key(label)] = label
    return by_key


def _named_parts(config: Config, rows: list[Key]) -> set[str]:
    """Return the parts and triggers of all rows and entries. Their options may stand in `params`."""
    entries = RowSettings({}, config.compare.settings).entries
    triggers = [config.trigger, *(str(entry["trigger"]) for entry in entries.values() if "trigger" in entry)]
    with as_input_error():
        parts = {find(part)[0] for parts, _ in [*rows, *entries] for part in parts}
        return parts | {find_trigger(part)[0] for text in triggers for part in split(text)}


def _row(label: str, shared: Config, named_parts: set[str]) -> Row:
    try:
        config = without_idle_options(complete(config_of_row(shared, label), may_be_unused=named_parts))
    except InputError as error:
        raise InputError(f"In the row '{label}': {error}") from error
    strategy, tag = parse_label(label)
    tagged = list(flatten(RowSettings.of(shared).for_tag(label)))
    if tagged and all(key.startswith("params.") and key.split(".")[1] not in config.params for key in tagged):
        raise InputError(
            f"In the row '{label}', @{tag} changes nothing: it sets only {', '.join(tagged)}. "
            + HOW_TO_TAG.format("mine")
        )
    folder = "+".join(sorted(slug(strategy).split("+"), key=str.lower))
    if tag:
        folder += f"@{tag}"
    if ":" in strategy:
        # Classes of one name in two files must not share a folder. As typed, since a job's folder changes.
        typed = sorted(str(Path(part.strip())) for part in strategy.split("+"))
        folder += f"-{digest(typed)[:6]}"
    return Row(label, folder, config)
