"""Who answers a server's queries: the serving process, or several replicas that are replaced as they die."""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

from cluster.errors import CapacityError, ProcessDiedError
from cluster.handles import Handle
from cluster.training.trainer import TrainerSpec
from sim.data.logs.events import Event
from sim.runtime.actors import ActorGroup
from sim.runtime.deployment.answering import Requests, Results
from sim.runtime.observer import Observer
from sim.runtime.replica_actor import Assignment, ReplicaActor
from sim.runtime.requests import Progress, QueryRequest
from sim.runtime.server import Server
from sim.tasks.base import Task

Assignments = tuple[Assignment, Assignment | None]
"""The live version, and any canary."""


class Replicas:
    """The open queries, each with the process that answers it.

    All replicas take each turn together, so none answers with a version that has been replaced. While there
    is none, the serving process answers.

    Args:
        actors: The server's actors.
        spec: What the ranks were started with.
        count: How many replicas to keep. For one, the serving process is enough.
        assignments: Loads the versions that are to answer now.
        observer: Is told of replicas that die or start.
    """

    def __init__(
        self,
        actors: ActorGroup,
        spec: TrainerSpec,
        count: int,
        assignments: Callable[[], Assignments],
        observer: Observer,
    ) -> None:
        self._actors, self._spec, self._assignments, self._observer = actors, spec, assignments, observer
        self._server, self._is_alone = actors.server, count == 1
        self._threads = ThreadPoolExecutor(count, "replica")
        self._ready: dict[Handle[ReplicaActor], int] = {}
        """The replicas that answer, each with its place, which its replacement takes."""
        self._starting: dict[Future[Handle[ReplicaActor]], int] = {}
        for place in range(0 if self._is_alone else count):
            self._begin(place)
        self._turns = 0
        self._open: dict[str, QueryRequest] = {}
        self._owners: dict[str, Handle[Any]] = {}
        self.streams: set[str] = set()
        """The keys of the open queries whose clients have had some text, and so must not change version."""

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    @property
    def count(self) -> int:
        """How many processes answer."""
        return 1 if self._is_alone else len(self._ready)

    def wait_until_ready(self) -> None:
        """Return once all replicas answer, or raise why one cannot start."""
        self._ready, self._starting = {future.result(): place for future, place in self._starting.items()}, {}
        self.switch()

    def switch(self) -> None:
        """Have the replicas take up the versions that are to answer now."""
        self._switch(list(self._ready))

    def check(self) -> None:
        """Find out whether a process has died, which otherwise only a client would."""
        self._server.call(Server.ping)
        self._gather({replica: replica.submit(ReplicaActor.ping) for replica in self._ready})
        self._take_in_started()

    def advance(self, requests: Requests) -> tuple[Results, list[Event]]:
        """Go on answering, these new queries too. Return the results so far, and the new events."""
        self._open |= requests
        if self._is_alone:
            results, events = self._server.call(Server.complete, requests)
        else:
            results, events = self._server.call(Server.record, self._take_turn())
        for key, result in results.items():
            if isinstance(result, Progress):
                self.streams.add(key)
            else:
                del self._open[key]
                self._owners.pop(key, None)
                self.streams.discard(key)
        return results, events

    def close(self) -> None:
        """Start no more replicas. The actors' group ends those that there are."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _take_turn(self) -> Results:
        self._take_in_started()
        load = Counter(self._owners.values())
        new: dict[Handle[Any], dict[str, QueryRequest]] = {owner: {} for owner in load}
        ready, self._turns = deque(self._ready), self._turns + 1
        ready.rotate(self._turns)  # So that lone queries go to each in turn.
        for key in [key for key in self._open if key not in self._owners]:
            self._owners[key] = owner = min(ready, key=load.__getitem__, default=self._server)
            new.setdefault(owner, {})[key] = self._open[key]
            load[owner] += 1
        calls = {
            owner: owner.submit(Server.advance if owner is self._server else ReplicaActor.advance, requests)
            for owner, requests in new.items()
        }
        return {key: result for results in self._gather(calls) for key, result in results.items()}

    def _gather(self, calls: dict[Any, Callable[[], Any]]) -> list[Any]:
        """Return the results of the calls. A dead replica is replaced, and others get its queries."""
        results = []
        for owner, wait in calls.items():
            try:
                results.append(wait())
            except ProcessDiedError:
                if owner is self._server:
                    raise
                self._observer.warn("A replica died. The others answer while it is replaced.")
                self._begin(self._ready.pop(owner))
                self._owners = {key: other for key, other in self._owners.items() if other is not owner}
        return results

    def _switch(self, replicas: list[Handle[ReplicaActor]]) -> None:
        if replicas:
            live, canary = self._assignments()
            self._gather({one: one.submit(ReplicaActor.switch_to, live, canary) for one in replicas})

    def _take_in_started(self) -> None:
        for future in list(filter(Future.done, self._starting)):
            place = self._starting.pop(future)
            try:
                replica = future.result()
            except (CapacityError, ProcessDiedError) as error:
                self._observer.warn(f"A replica could not start, and is tried again: {error}")
                self._begin(place)
            else:
                self._ready[replica] = place
                self._switch([replica])
                self._observer.note("A new replica answers.")

    def _begin(self, place: int) -> None:
        self._starting[self._threads.submit(self._start, place)] = place

    def _start(self, place: int) -> Handle[ReplicaActor]:
        replica, spec = self._actors.start_replica(place), self._spec
        assert spec.cluster.matmul != "auto", "the ranks have chosen"
        replica.call(
            ReplicaActor.start,
            cast(Task, spec.task),
            spec.classes,
            spec.cluster.matmul,
            spec.cluster.serve_tokens,
        )
        return replica
