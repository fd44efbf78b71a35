"""The queue between the HTTP routes, which put requests in, and the driver, which takes them in batches."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any

from sim.runtime.requests import FeedbackRequest, Progress, QueryRequest, Rejection, Request

STARTING = Rejection("unavailable", "The server is starting or stopping. Try again shortly.")
OVERLOADED = Rejection("overloaded", "Too many requests are waiting. Try again shortly.")
RESERVED = 8
"""The places beyond the limit, so that an operator can look and restore while clients fill the queue."""
PAUSE_SHARE, LONGEST_PAUSE = 0.1, 0.5
"""The pause between two batches: this share of the first one's time, and at most these seconds."""


class Mailbox:
    """Requests, and the results that wait for their clients. All of its methods run in one event loop."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.server: str | Rejection = STARTING
        """The id of the server that takes the requests, or why none does."""
        self._queued: dict[str, Request] = {}
        self._results: dict[str, asyncio.Queue[Any]] = {}
        self._has_requests, self._taken_at = asyncio.Event(), time.monotonic()

    def __len__(self) -> int:
        return len(self._results)

    async def results(self, request: Request) -> AsyncGenerator[Any]:
        """Yield any `Progress` of a request, and then its result, which may be a `Rejection`."""
        reserved = 0 if isinstance(request, QueryRequest | FeedbackRequest) else RESERVED
        if isinstance(self.server, Rejection) or len(self) >= self._most + reserved:
            yield self.server if isinstance(self.server, Rejection) else OVERLOADED
            return
        ticket, results = uuid.uuid4().hex, asyncio.Queue[Any]()
        self._queued[ticket], self._results[ticket] = request, results
        self._has_requests.set()
        try:
            while isinstance(result := await results.get(), Progress):
                yield result
            yield result
        finally:  # The client may have gone.
            self._results.pop(ticket, None)
            self._queued.pop(ticket, None)

    async def exchange(
        self, server: str | Rejection, results: Mapping[str, Any], seconds: float | None
    ) -> dict[str, Request]:
        """Hand out results, and return all requests that wait, as soon as one does or after `seconds`.

        Args:
            server: The server's id, or the rejection that all requests get until there is one.
            results: Results and progress, under the keys of their requests.
            seconds: How long to wait. With None, it takes no requests.
        """
        self.server = server
        if isinstance(server, Rejection):
            results, self._queued = dict.fromkeys(self._results, server) | dict(results), {}
        for ticket, result in results.items():
            if ticket not in self._results:
                continue
            if not isinstance(result, Progress):
                self._results.pop(ticket).put_nowait(result)
            elif self._results[ticket].empty():  # Each holds all of the text, so a slow client can skip some.
                self._results[ticket].put_nowait(result)
        if seconds is None:
            return {}
        if self._queued and not all(isinstance(result, Progress) for result in results.values()):
            # Clients that have just been answered often ask again. Without this, they would form two batches.
            await asyncio.sleep(min(PAUSE_SHARE * (time.monotonic() - self._taken_at), LONGEST_PAUSE))
        elif not self._queued:
            self._has_requests.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_requests.wait(), seconds)
        taken, self._queued, self._taken_at = self._queued, {}, time.monotonic()
        return taken
