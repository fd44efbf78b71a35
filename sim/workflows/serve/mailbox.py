"""The queue between the HTTP routes, which put requests in, and the driver, which takes them in batches."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sim.runtime.requests import FeedbackRequest, QueryRequest, Rejection, Request

STARTING = Rejection("unavailable", "The server is starting or stopping. Try again shortly.")
OVERLOADED = Rejection("overloaded", "Too many requests are waiting. Try again shortly.")
RESERVED = 8
"""The places beyond the limit, so that an operator can look and restore while clients fill the queue."""
PAUSE_SHARE, LONGEST_PAUSE = 0.1, 0.5
"""The pause between two batches: this share of the first one's time, and at most these seconds."""


class Mailbox:
    """Requests and the futures of their results. All of its methods run in one event loop."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.server_id: str | None = None
        """The id of the server that takes the requests, or None while none does."""
        self._queued: dict[str, Request] = {}
        self._futures: dict[str, asyncio.Future[Any]] = {}
        self._has_requests, self._taken_at = asyncio.Event(), time.monotonic()

    def __len__(self) -> int:
        return len(self._futures)

    async def submit(self, request: Request) -> Any:
        """Wait for a request's result, which may be a `Rejection`."""
        if self.server_id is None:
            return STARTING
        reserved = 0 if isinstance(request, QueryRequest | FeedbackRequest) else RESERVED
        if len(self) >= self._most + reserved:
            return OVERLOADED
        ticket = uuid.uuid4().hex
        self._queued[ticket], self._futures[ticket] = request, asyncio.get_running_loop().create_future()
        self._has_requests.set()
        try:
            return await self._futures[ticket]
        finally:  # The client may have gone.
            del self._futures[ticket]
            self._queued.pop(ticket, None)

    async def exchange(
        self, server_id: str | None, results: Mapping[str, Any], seconds: float | None
    ) -> dict[str, Request]:
        """Hand out results, and return all requests that wait, as soon as one does or after `seconds`.

        Without `seconds`, it takes none. Without a `server_id`, requests are rejected until there is one.
        """
        self.server_id = server_id
        for ticket, future in self._futures.items():
            if (ticket in results or server_id is None) and not future.done():
                future.set_result(results.get(ticket, STARTING))
        if seconds is None:
            return {}
        if self._queued and results:
            # Clients that have just been answered often ask again. Without this, they would form two batches.
            await asyncio.sleep(min(PAUSE_SHARE * (time.monotonic() - self._taken_at), LONGEST_PAUSE))
        elif not self._queued:
            self._has_requests.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_requests.wait(), seconds)
        taken, self._queued, self._taken_at = self._queued, {}, time.monotonic()
        return taken
