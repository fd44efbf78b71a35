"""From a config's name or file, and overrides, to nested dicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sim.core.errors import InputError
from sim.core.files import server_folder

BUILT_IN = {file.stem: file for file in sorted((Path(__file__).parent / "builtin").glob("*.yaml"))}
FOR_LOGS = "log"
MOST_BYTES = 1_000_000
MOST_LEVELS = 32
TEXTS = ("model.prompt", "generate.system")
FAST: dict[bool, dict[str, Any]] = {
    False: {"model.precision": "fp32", "model.train_embeddings": True, "update.until_fixed": False},
    True: {"model.precision": "auto", "model.train_embeddings": False, "update.until_fixed": True},
}
"""What `fast=false` and `fast=true` stand for."""
Tree = dict[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Layer:
    """The settings of one file, or of the command line."""

    settings: Tree
    built_in: str | None = None
    """The name of the built-in config that they are from, if they are not the user's."""


@dataclass(frozen=True)
class OfLog:
    """The config that `--log` stands for, under another one if that is named too. A server has its own."""

    log: str | Path
    config: str | Path | None = None


ConfigSource = str | Path | OfLog


def config_source(config: str | Path | None, log: str | Path | None) -> ConfigSource | None:
    """Return what a command's `--config` and `--log` come to, or None if neither is given."""
    return config if log is None else OfLog(log, config)


def read_config(source: ConfigSource, chain: tuple[Path, ...] = ()) -> list[Layer]:
    """Return a file's layer, after those of its `base`, which is `demo` if it names no base and no model."""
    if isinstance(source, OfLog):
        named = read_config(source.config) if source.config else []
        if server := server_folder(source.log):
            return [
                *(named or read_config(server / "config.yaml")),
                Layer(nest({"stream.served": str(server)})),
            ]
        return [*read_config(FOR_LOGS), *named, Layer({"stream": {"log": str(source.log)}})]
    file = BUILT_IN.get(str(source)) or ((chain[-1].parent if chain else Path()) / Path(source).expanduser())
    if not file.is_file():
        raise InputError(
            f"No config is named '{source}', and there is no such file."
            f"{suggestion(str(source), list(BUILT_IN))} The built-in ones are {', '.join(BUILT_IN)}."
        )
    if file.resolve() in chain:
        raise InputError(f"{file} is its own `base`.")
    tree = _spell_out_fast(read_yaml(file, "config"))
    has_model = isinstance(tree.get("model"), dict) and "name" in tree["model"]
    base = tree.pop("base", None) or (None if has_model or source == FOR_LOGS else "demo")
    below = [] if base is None else read_config(str(base), (*chain, file.resolve()))
    return [*below, Layer(tree, str(source) if str(source) in BUILT_IN else None)]


def read_yaml(file: Path, kind: str) -> Tree:
    """Return a YAML file's settings as nested dicts. Errors call the file a `kind`, such as `config`."""
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is too large for a {kind}: the limit is {MOST_BYTES:,} bytes.")
    try:
        return _parse(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read the {kind} {file}: {_one_line(error)}") from error


def read_overrides(overrides: Overrides) -> Tree:
    """Return `key=value` texts, or a mapping with dotted keys, as nested dicts."""
    if isinstance(overrides, Mapping):
        return _spell_out_fast(nest(overrides))
    tree: Tree = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not (key and equals):
            raise InputError(
                f"'{override}' is not a setting. Write key=value, as in update.lr=1e-4, "
                "and put a value with spaces in quotes."
            )
        try:
            # A prompt holds ": " and braces, which YAML would read as structure.
            literal = key in TEXTS and not text.startswith(("'", '"'))
            value = text if literal else _parse_value(text)
        except (ValueError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
            raise InputError(f"Cannot read the value of {key}: {_one_line(error)}") from error
        tree = merge(tree, nest({key.strip(): value}))
    return _spell_out_fast(tree)


def nest(settings: Mapping[str, Any]) -> Tree:
    """Turn dotted keys into nested dicts: `{"update.lr": 1}` becomes `{"update": {"lr": 1}}`."""
    tree: Tree = {}
    for key, value in settings.items():
        if str(key).count(".") >= MOST_LEVELS:
            raise InputError(f"The key {key:.40}... has more than {MOST_LEVELS} levels, which is the limit.")
        for name in reversed(str(key).split(".")):
            value = {name: value}
        tree = merge(tree, value)
    return tree


def flatten(tree: Mapping[str, Any]) -> Tree:
    """Turn nested dicts into dotted keys, the reverse of `nest`."""
    flat: Tree = {}
    for key, value in tree.items():
        inner = flatten(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{key}.{name}".rstrip("."): leaf for name, leaf in inner.items()}
    return flat


def merge(under: Tree, over: Tree) -> Tree:
    """Return both trees merged at every depth. Where they differ, `over` wins."""
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged


def suggestion(word: str, known: Sequence[str]) -> str:
    """Return a sentence that suggests the known word nearest to `word`, or "" if none is near."""
    nearest = get_close_matches(word.lower(), known, n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def _spell_out_fast(tree: Tree) -> Tree:
    """Replace `fast` by the keys that it stands for. Keys that are given beside it win."""
    if "fast" not in tree:
        return tree
    fast = tree.pop("fast")
    if not isinstance(fast, bool):
        raise InputError(f"fast={fast!r}: it should be true or false.")
    return merge(nest(FAST[fast]), tree)


def _parse_value(text: str) -> Any:
    _check_levels(text)
    return _plain(OmegaConf.from_dotlist([f"value={text}"]))["value"]


def _check_levels(text: str) -> None:
    level = 0
    for event in yaml.parse(text):
        level += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if level > MOST_LEVELS:
            raise RecursionError


def _parse(text: str) -> Tree:
    _check_levels(text)
    if not isinstance(yaml.compose(text), yaml.MappingNode | None):
        raise ValueError("it must hold `key: value` lines")
    return nest(_plain(OmegaConf.create(text)))


def _plain(config: Any) -> Any:
    # Not resolved: `${...}` in a user's text stays text.
    return OmegaConf.to_container(config, resolve=False)


def _one_line(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested too deeply: the limit is {MOST_LEVELS} levels"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return str(error).partition("\n")[0]
