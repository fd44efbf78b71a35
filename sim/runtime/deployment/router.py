"""Sharing queries out between the live version and a canary."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from sim.core.samples import Sample
from sim.runtime.deployment.answering import Answering, Requests, Results
from sim.runtime.deployment.replica import Replica
from sim.runtime.deployment.trial import goes_to_canary
from sim.runtime.requests import QueryRequest
from sim.runtime.versions.version import Version
from strategies import Answer, Query


@dataclass(frozen=True)
class Canary:
    """A version on trial, and the share of the queries that it answers."""

    version: Version
    share: float

    def takes(self, query: Query) -> bool:
        """Tell whether it answers this query, as the task has cut that to fit."""
        return goes_to_canary(query, self.version.number, self.share)


class Router:
    """It has each query answered by the version whose turn that is.

    Args:
        first: The live version.
        working: Returns the block in which to compute.
    """

    def __init__(self, first: Version, working: Callable[[], AbstractContextManager[None]]) -> None:
        self._working = working
        self.live = Replica(first)
        self._answering = Answering(self.live, working)
        self._canary: tuple[Canary, Answering] | None = None
        self._abandoned: dict[str, QueryRequest] = {}

    def switch_to(self, live: Version, canary: Canary | None) -> None:
        """Answer with these versions from now on."""
        if canary or self._canary:  # The open requests may now be the other version's.
            self._abandoned |= self._answering.abandon()
        if self._canary:
            self._abandoned |= self._canary[1].abandon()
        self._answering.switch_to(live)
        self._canary = (canary, Answering(Replica(canary.version), self._working)) if canary else None

    def answer(self, queries: Sequence[Query]) -> list[tuple[Answer, int, float | None]]:
        """Return each query's answer, its version's number, and the seconds that its batch took."""
        replicas = [self.live] * len(queries)
        if self._canary:
            canary, answering = self._canary
            replicas = [answering.replica if canary.takes(query) else self.live for query in queries]
        answers = {
            replica: iter(replica.answer([queries[row] for row, by in enumerate(replicas) if by is replica]))
            for replica in dict.fromkeys(replicas)
        }
        results = []
        for replica in replicas:
            answer, seconds = next(answers[replica])
            results.append((answer, replica.version.number, seconds))
        return results

    def advance(self, requests: Requests) -> Results:
        """Do as `Answering.advance`, with both versions."""
        requests, self._abandoned = {**self._abandoned, **requests}, {}
        if not self._canary:
            return self._answering.advance(requests)
        (canary, answering), task = self._canary, self.live.version.task
        with self._working():
            taken = {
                key: request
                for key, request in requests.items()
                if canary.takes(task.truncate_live(Sample(**request.query.asked, judged=False)).query)
            }
        others = {key: request for key, request in requests.items() if key not in taken}
        return self._answering.advance(others) | answering.advance(taken)
