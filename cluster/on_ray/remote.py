"""Calling actors, and turning their failures into errors that a user can act on."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from cluster.errors import ProcessDiedError, TrainingError
from cluster.handles import Handle, P, R, T

DEATHS = (RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError)
PEER_DIED = re.compile(r"gloo.*(Connection (closed|reset)|Broken pipe)|remote process exited", re.DOTALL)
"""The message that a rank gives when another has gone, often before Ray has noticed."""


class RayHandle(Handle[T]):
    """A handle that makes each call on all of its actors, and returns the result of the first."""

    def __init__(
        self, actors: Sequence[Any], owner: str, starting: Sequence[Any] = (), seconds: float | None = None
    ) -> None:
        """Wrap `actors`.

        The calls in `starting` must succeed before any other; `seconds` limits each call.
        """
        self.owner, self._actors, self._starting, self._seconds = owner, actors, starting, seconds

    def submit(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], R]:
        # Actors outlive runs and cannot be renamed, so each call bears its owner's name.
        name = f"{self.owner}:{method.__name__}"
        methods = [getattr(actor, method.__name__).options(name=name) for actor in self._actors]
        calls = [remote_method.remote(*args, **kwargs) for remote_method in methods]

        def wait() -> R:
            fetch_all(self._starting)
            self._starting = ()
            return fetch_all(calls, self._seconds)[0]

        return wait

    def kill(self) -> None:
        """End the actors."""
        for actor in self._actors:
            ray.kill(actor)


def fetch(result: Any) -> Any:
    """Return the value of a Ray call. Raise `ProcessDiedError` if its actor or a peer died."""
    try:
        return ray.get(result)
    except (RayTaskError, *DEATHS) as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if not (isinstance(cause, DEATHS) or PEER_DIED.search(str(cause))):
            if isinstance(cause, TrainingError | OSError):
                raise cause from None
            raise
        raise ProcessDiedError("a process of the run died, perhaps for lack of memory") from error


def fetch_all(calls: Sequence[Any], seconds: float | None = None) -> list[Any]:
    """Return every result, or raise the first failure, since other ranks would wait for ever on that one."""
    pending, results = list(calls), {}
    while pending:
        done, pending = ray.wait(pending, timeout=seconds)
        if not done:
            raise TrainingError(f"the ranks did not answer within {seconds:g} s. Do they all decide alike?")
        results[done[0]] = fetch(done[0])
    return [results[call] for call in calls]
