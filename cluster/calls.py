"""Calling actors, and turning their failures into errors that a user can act on."""

import re
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from cluster.errors import ProcessDiedError, TrainingError

DEATHS = (RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError)
PEER_DIED = re.compile(r"gloo.*(Connection (closed|reset)|Broken pipe)|remote process exited", re.DOTALL)
"""What a rank says when another has gone, often before Ray has noticed."""


def call(owner: str, actor: Any, method: str, *arguments: Any) -> Any:
    """Actors outlive runs and cannot be renamed, so each call shows its `owner` on the dashboard."""
    return getattr(actor, method).options(name=f"{owner}:{method}").remote(*arguments)


def fetch(result: Any) -> Any:
    try:
        return ray.get(result)
    except (RayTaskError, *DEATHS) as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if not (isinstance(cause, DEATHS) or PEER_DIED.search(str(cause))):
            if isinstance(cause, TrainingError):
                raise cause from None
            raise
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
