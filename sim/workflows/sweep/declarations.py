"""Reading a search space from a built-in name, a YAML or Python file, or a dict of Ray Tune's domains."""

import json
import math
import pkgutil
import runpy
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import sample

import tune_spaces
from sim.config.credentials import refuse_credentials
from sim.config.data import is_source_list
from sim.config.layers import read_yaml, suggestion
from sim.core.errors import InputError
from sim.results.storage.space import Choice, Range, Space

BUILT_IN = [module.name for module in pkgutil.iter_modules(tune_spaces.__path__) if module.name[0] != "_"]
LISTS = ("choice", "grid_search")
RANGES = {
    **dict.fromkeys(("uniform", "loguniform", "randint", "lograndint"), ("low", "high")),
    **dict.fromkeys(("quniform", "qrandint"), ("low", "high", "step")),
}
"""Tune's functions, with their arguments."""
SAMPLERS = (*LISTS, *RANGES)
MOST_CHOICES = 1000
Declaration = str | Path | Mapping[str, Any]


def read_space(declaration: Declaration) -> Space:
    """Return the search space that a name, a file or a dict declares."""
    space = Space(dimensions={})
    for key, value in _leaves(_open(declaration)):
        if key in space.dimensions or key in space.fixed:
            raise InputError(f"The space gives {key} twice.")
        try:
            dimension = _dimension(key, value)
            if dimension is None:
                space.fixed[key] = _plain(value)
            else:
                space.dimensions[key] = dimension
        except (ValueError, TypeError) as error:
            raise InputError(f"In the space, {key} cannot be used: {str(error).rstrip('.')}.") from error
        refuse_credentials(dimension.values if isinstance(dimension, Choice) else space.fixed.get(key), key)
        space.is_grid |= isinstance(value, Mapping) and "grid_search" in value
    return space


def _open(declaration: Declaration) -> Mapping[str, Any]:
    if isinstance(declaration, Mapping):
        return declaration
    if str(declaration) in BUILT_IN:
        return import_module(f"tune_spaces.{declaration}").SPACE
    file = Path(declaration).expanduser()
    if not file.is_file():
        raise InputError(
            f"No space is named '{declaration}', and there is no such file."
            f"{suggestion(str(declaration), BUILT_IN)} The built-in ones are {', '.join(BUILT_IN)}."
        )
    if file.suffix.lower() != ".py":
        return read_yaml(file, "space")
    try:
        declared = runpy.run_path(str(file)).get("SPACE")
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"Cannot read the space {file}{line}: {type(error).__name__}: {error}") from error
    if not isinstance(declared, Mapping):
        raise InputError(f"{file} must set SPACE to a dict of config keys.")
    return declared


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping) and value and not set(value) & set(SAMPLERS):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _dimension(key: str, value: Any) -> Choice | Range | None:
    """Return the choices or the range that `value` declares, or None if every trial takes it as it is."""
    if isinstance(value, list | tuple | range):
        if is_source_list(key):
            raise ValueError("a list could be its value or its choices. Write {choice: [[a, b], [c]]}")
        return _choice(value)
    if isinstance(value, Mapping):
        if len(value) != 1:
            raise ValueError(f"give it one of {', '.join(SAMPLERS)}")
        ((name, arguments),) = value.items()
        if name in LISTS:
            return _choice(arguments)
        numbers = isinstance(arguments, list | tuple) and all(type(n) in (int, float) for n in arguments)
        if not numbers or len(arguments) != len(RANGES[name]):
            raise ValueError(f"{name} takes the numbers [{', '.join(RANGES[name])}]")
        if "log" in name and not min(arguments) > 0:
            raise ValueError(f"{name} needs ends above 0")
        value = getattr(tune, name)(*arguments)
    if isinstance(value, sample.Categorical):
        return _choice(value.categories)
    return _range(value) if isinstance(value, sample.Domain) else None


def _choice(values: Any) -> Choice:
    if not isinstance(values, list | tuple | range) or not 0 < len(values) <= MOST_CHOICES:
        raise ValueError(f"its choices must be a list of 1 to {MOST_CHOICES:,} values")
    return Choice(values=list({json.dumps(value): value for value in _plain(list(values))}.values()))


def _range(domain: Any) -> Range:
    sampler, step = domain.get_sampler(), None
    if isinstance(sampler, sample.Quantized):
        sampler, step = sampler.sampler, sampler.q
    log, whole = isinstance(sampler, sample.LogUniform), isinstance(domain, sample.Integer)
    if not isinstance(sampler, sample.Uniform | sample.LogUniform) or (log and step):
        raise ValueError(f"only these of Tune's domains can be searched: {', '.join(SAMPLERS)}")
    # As in Tune, randint and lograndint leave out their upper end, and qrandint gives multiples of its step.
    low, high = domain.lower, domain.upper
    if whole and not step:
        high -= 1
    if step is not None and not step > 0:
        raise ValueError("its step must be above 0")
    if step and whole:
        low, high = math.ceil(low / step) * step, high // step * step
    if not (math.isfinite(high - low) and low < high):
        raise ValueError("its range must rise from low to high, and hold more than one value")
    if whole and (low % 1 or high % 1 or (step or 0) % 1):
        raise ValueError("a range of integers needs whole numbers")
    return Range(low=low, high=high, log=log, whole=whole, step=step)


def _plain(value: Any) -> Any:
    """Return `value` as it will come back from a file."""

    def convert(other: Any) -> Any:
        if isinstance(other, Path):
            return str(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise TypeError(f"a {type(other).__name__} is no value of a config")

    return json.loads(json.dumps(value, default=convert, allow_nan=False))
