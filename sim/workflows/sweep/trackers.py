"""Tune's callbacks for MLflow and Weights & Biases."""

import pkgutil
from importlib.util import find_spec

from ray.tune import Callback

from sim.config.schema import SweepConfig
from sim.core.errors import InputError

CALLBACKS = {"mlflow": "MLflowLoggerCallback", "wandb": "WandbLoggerCallback"}


def trackers(rules: SweepConfig) -> list[Callback]:
    """Return a callback for each tracker that `rules` configures."""
    callbacks = []
    for name, callback in CALLBACKS.items():
        if (arguments := getattr(rules, name)) is None:
            continue
        if find_spec(name) is None:
            raise InputError(f"sweep.{name} needs a package that is not installed: pip install {name}")
        try:
            callbacks.append(pkgutil.resolve_name(f"ray.air.integrations.{name}:{callback}")(**arguments))
        except (TypeError, ValueError) as error:
            raise InputError(f"sweep.{name} cannot be used: {error}") from error
    return callbacks
