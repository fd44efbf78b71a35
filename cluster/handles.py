"""Typed calls to an object, whether it lives in this process or in Ray actors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Concatenate, Generic, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
R = TypeVar("R")


class Handle(ABC, Generic[T]):
    """A way to call the methods of a `T`, wherever that lives.

    Example:
        >>> numbers = LocalHandle([3, 1, 3])
        >>> numbers.call(list.count, 3)
        2
    """

    owner = ""
    """The name under which Ray's dashboard shows the calls."""

    @abstractmethod
    def submit(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], R]:
        """Start a call. Calling the result waits for it, and returns its value or raises its error."""

    def call(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Make a call, and wait for it."""
        return self.submit(method, *args, **kwargs)()


class LocalHandle(Handle[T]):
    """A handle whose calls run at once, in the caller's thread."""

    def __init__(self, target: T) -> None:
        self._target = target

    def submit(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], R]:
        future: Future[R] = Future()
        try:
            future.set_result(method(self._target, *args, **kwargs))
        except Exception as error:  # It is raised when an actor's would be.
            future.set_exception(error)
        return future.result
