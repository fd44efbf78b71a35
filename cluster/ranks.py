"""A run's trainer ranks, driven as one."""

from collections.abc import Callable, Sequence
from typing import Any

import ray

from cluster.arithmetic import Backend
from cluster.calls import call, fetch, fetch_all
from cluster.learner import Weights
from cluster.placement import Placement
from cluster.plugins import send_by_value
from cluster.rank import EngineFacts, Fishers, Rank, Update
from cluster.snapshot import Snapshot
from cluster.trainer import Plan
from strategies import Episode, Example, Policy


class Ranks:
    """A handle that other actors can be given. After a failure, the ranks are out of step for good."""

    def __init__(self, placement: Placement, seconds_a_call: float | None = None) -> None:
        self.owner = placement.name
        """Who makes the calls, for Ray's dashboard."""
        self._seconds = seconds_a_call
        demand, actor = placement.demand, ray.remote(Rank)
        self._actors = [
            actor.options(**placement.for_rank(rank)).remote(
                rank, demand.workers, demand.threads, demand.on_gpu
            )
            for rank in range(demand.workers)
        ]
        place = self._actors[0].open_meeting.remote()
        self._joining = [rank.join.remote(place) for rank in self._actors]

    def preload(self, module: str) -> None:
        """Have them import what a plan will need, without waiting for that."""
        for rank in self._actors:
            rank.preload.remote(module)

    def backend(self, wanted: str) -> Backend:
        """What `cluster.matmul` comes to on the first rank's node."""
        return fetch(call(self.owner, self._actors[0], "backend", wanted))

    def start(
        self, plan: Plan, snapshot: Snapshot | None = None, fishers: Fishers | None = None
    ) -> EngineFacts:
        """Begin a new run, from f_0 or from `snapshot`. It uses `fishers`, and adds any new ones."""
        fetch_all(self._joining)
        send_by_value(plan.classes)
        facts, computed = self._on_all("start", plan, snapshot, None if fishers is None else dict(fishers))
        if fishers is not None:
            fishers.update({key: ray.put(fisher) for key, fisher in computed.items()})
        return facts

    def update(self, episode: Episode) -> Update:
        return self.begin_update(episode)()

    def begin_update(self, episode: Episode, undoable: bool = False) -> Callable[[], Update]:
        """Set the ranks to work. Calling the result waits for them."""
        return self._begin("update", episode, undoable)

    def undo(self) -> None:
        """Bring the weights, the optimiser and the strategy back to where the last update found them."""
        self._on_all("undo")

    def weights(self) -> Weights:
        return self._on_all("weights")

    def policy(self) -> Policy | None:
        return self._on_all("policy")

    def fisher(self, rows: Sequence[Example]) -> Weights:
        return self._on_all("fisher", rows)

    def snapshot(self) -> Snapshot:
        return self._on_all("snapshot")

    def check_state(self) -> None:
        """Raise if a strategy holds something that `snapshot` could not save."""
        self._on_all("check_state")

    def dismiss(self) -> None:
        for rank in self._actors:
            ray.kill(rank)

    def _on_all(self, method: str, *arguments: Any) -> Any:
        return self._begin(method, *arguments)()

    def _begin(self, method: str, *arguments: Any) -> Callable[[], Any]:
        calls = [call(self.owner, rank, method, *arguments) for rank in self._actors]
        return lambda: fetch_all(calls, self._seconds)[0]
