"""A run's simulator, server and ranks, as objects in this process or as Ray actors."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self

from cluster.handles import Handle, LocalHandle
from cluster.local import local_rank
from cluster.rank import Rank
from sim.runtime.server import Server
from sim.runtime.simulator import Simulator


class ActorGroup(ABC):
    """It serves one run after another, so that processes start once. After a failed run, close it."""

    name: str
    simulator: Handle[Simulator]
    server: Handle[Server]
    ranks: Handle[Rank]
    is_closed = False

    def hand_to(self, owner: str) -> None:
        """Have Ray's dashboard show the actors' work under this name from now on."""
        self.simulator.owner = self.server.owner = self.ranks.owner = owner

    def renew(self) -> None:
        """Replace all actors, after one has died."""
        raise NotImplementedError("only a process of its own can die")

    def renew_ranks(self) -> None:
        """Replace ranks that are processes of their own, since a failure leaves those out of step."""
        return

    def interrupt(self) -> None:
        """End ranks that are processes of their own, so that nothing goes on waiting for them."""
        return

    @abstractmethod
    def close(self) -> None:
        """End the actors, and free what they hold."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalActors(ActorGroup):
    """The three as plain objects, whose calls run in the caller's thread."""

    name = "local"

    def __init__(self, threads: int, on_gpu: bool) -> None:
        self._stack = ExitStack()
        self.ranks = self._stack.enter_context(local_rank(threads, on_gpu))
        self.simulator, self.server = LocalHandle(Simulator()), LocalHandle(Server(threads, on_gpu))

    def close(self) -> None:
        self.is_closed = True
        self._stack.close()
