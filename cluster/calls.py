"""Calling actors, and turning their failures into errors that a user can act on."""

from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from cluster.errors import ProcessDiedError, TrainingError


def call(owner: str, actor: Any, method: str, *arguments: Any) -> Any:
    """Actors outlive runs and cannot be renamed, so each call shows its `owner` on the dashboard."""
    return getattr(actor, method).options(name=f"{owner}:{method}").remote(*arguments)


def fetch(result: Any) -> Any:
    try:
        return ray.get(result)
    except RayTaskError as error:
        if isinstance(error.cause, TrainingError):
            raise error.cause from None
        raise
    except (RayActorError, OutOfMemoryError) as error:
        raise ProcessDiedError(
            "a process of the run died. If it ran out of memory, lower cluster.pass_tokens, "
            "cluster.serve_tokens or model.max_input_tokens"
        ) from error


def fetch_all(calls: Sequence[Any], seconds: float | None = None) -> list[Any]:
    """Every result, or the first failure: the other ranks would wait for a failed one for ever."""
    pending = list(calls)
    while pending:
        done, pending = ray.wait(pending, timeout=seconds)
        if not done:
            raise TrainingError(f"the ranks did not answer within {seconds:g} s. Do they all decide alike?")
        fetch(done[0])
    return list(map(fetch, calls))
