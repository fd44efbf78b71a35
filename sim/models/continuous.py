"""Continuous batching: the replies to a server's requests join and leave one decoding loop between tokens.

Responders and tasks ask for whole replies, and wait for them. So the code that answers a request runs twice.
The first time, it is `Deferred` where it asks the model. Once the loop has written the replies, it gets them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from itertools import count
from typing import Any

from cluster.process import patching
from sim.models.base import Request
from sim.models.decoding import Hypothesis, OpenBatch, decode_steps

_WRITTEN: ContextVar[tuple[Any, Sequence[Hypothesis] | None]] = ContextVar("written", default=(None, ()))
"""A module, and the replies that its loop has written, or None if the loop is yet to be asked."""


class Deferred(BaseException):  # So that no responder's `except Exception` takes it for a failure.
    """The signal that code has asked for replies which a `Decoder` is to write."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests


class Decoder:
    """A decoding loop that outlives its requests.

    Args:
        module: The weights that it writes with.
        batch: An empty batch of that module.
        append: Adds a token to a hypothesis, and sets its `finish_reason` if that ends it.
        shown: Returns the text of a hypothesis, as far as no later token can change it.
    """

    def __init__(
        self,
        module: Any,
        batch: OpenBatch,
        append: Callable[[Hypothesis, int], None],
        shown: Callable[[Hypothesis], str],
    ) -> None:
        self.module, self._batch, self._append, self.shown = module, batch, append, shown
        self._hypotheses: dict[int, Hypothesis] = {}
        self._numbers = count()
        self._steps: Iterator[list[int]] = iter(())

    def deferring(self) -> AbstractContextManager[None]:
        """Return a block in which asking the module for replies raises `Deferred`."""
        return patching.variable(_WRITTEN, (self.module, None))

    def supplying(self, written: Sequence[Hypothesis]) -> AbstractContextManager[None]:
        """Return a block in which the module gives these finished replies, if it is asked for them again."""
        return patching.variable(_WRITTEN, (self.module, written))

    def join(self, request: Request) -> Hypothesis:
        """Return the reply to a request, which the next steps write."""
        row = next(self._numbers)
        self._hypotheses[row] = Hypothesis(request)
        self._batch.waiting.append((row, request.prompt.ids))
        return self._hypotheses[row]

    def step(self) -> None:
        """Make one forward pass. Some reply must be unfinished."""
        extended = next(self._steps, None)
        if extended is None:  # All earlier replies have ended.
            self._batch.advance({})
            self._steps = decode_steps(self._batch, self._hypotheses, self._append, lockstep=False)
            extended = next(self._steps)
        for row in extended:
            if self._hypotheses[row].finish_reason:
                del self._hypotheses[row]


def write_at_once() -> None:
    """Keep the rest of this answer out of the loop, which would lack the hooks that its code may now add."""
    _WRITTEN.set((None, ()))


def written_ahead(module: Any, requests: Sequence[Request]) -> list[Hypothesis] | None:
    """Return the replies that a `Decoder` has written for these requests, or None if it has not."""
    of_loop, written = _WRITTEN.get()
    if module is not of_loop or not requests:
        return None
    if written is None:
        raise Deferred(requests)
    asked = [hypothesis.request for hypothesis in written]
    if any(request not in asked for request in requests):
        return None
    return [written[asked.index(request)] for request in requests]
