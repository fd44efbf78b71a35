"""A run's simulator, server and ranks, as objects in this process or as Ray actors."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self

from cluster.handles import Handle, LocalHandle
from cluster.local import local_rank
from cluster.process.arithmetic import restoring_threads
from cluster.rank import Rank
from sim.runtime.replica_actor import ReplicaActor
from sim.runtime.server import HostedRank, Server
from sim.runtime.simulator import Simulator


class ActorGroup(ABC):
    """It serves one run after another, so that processes start once. After a failed run, close it."""

    name: str
    simulator: Handle[Simulator]
    server: Handle[Server]
    is_closed = False
    _ranks: Handle[Rank] | None = None
    _uses_ranks = True

    @property
    def ranks(self) -> Handle[Rank]:
        """The ZeRO ranks, which are started when they are first asked for."""
        if self._ranks is None:
            self._ranks = self._start_ranks()
            self._ranks.owner = self.server.owner
        return self._ranks

    @property
    def trainer(self) -> Handle[Rank]:
        """Where the present run's strategy is: on the ranks, or in the server's process."""
        return self.ranks if self._uses_ranks else HostedRank(self.server)

    def place_trainer(self, needs_ranks: bool) -> None:
        """Say whether the next run needs the ranks, which it does only to train or hold weights."""
        self._uses_ranks = needs_ranks
        if self._ranks and not needs_ranks:
            self._ranks.call(Rank.close)  # They may still hold the last run's model.

    def hand_to(self, owner: str) -> None:
        """Have Ray's dashboard show the actors' work under this name from now on."""
        self.simulator.owner = self.server.owner = owner
        if self._ranks:
            self._ranks.owner = owner

    def renew(self) -> None:
        """Replace all actors, after one has died. Objects in this process need no replacing."""
        return

    def start_replica(self, place: int) -> Handle[ReplicaActor]:
        """Start a process that answers, on the node of this `place`. It ends with the other actors."""
        raise NotImplementedError("a replica needs Ray")

    def renew_ranks(self) -> None:
        """Replace ranks that are processes of their own, since a failure leaves those out of step."""
        return

    def interrupt(self) -> None:
        """End a trainer that is in other processes, so that nothing goes on waiting for it."""
        return

    @abstractmethod
    def close(self) -> None:
        """End the actors, and free what they hold."""

    @abstractmethod
    def _start_ranks(self) -> Handle[Rank]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalActors(ActorGroup):
    """The three as plain objects, whose calls run in the caller's thread."""

    name = "local"

    def __init__(self, threads: int, on_gpu: bool) -> None:
        self._threads, self._on_gpu = threads, on_gpu
        self._stack = ExitStack()
        self._stack.enter_context(restoring_threads())
        self.simulator, self.server = LocalHandle(Simulator()), LocalHandle(Server(threads, on_gpu))

    def close(self) -> None:
        self.is_closed = True
        self._stack.close()

    def _start_ranks(self) -> Handle[Rank]:
        return self._stack.enter_context(local_rank(self._threads, self._on_gpu))
