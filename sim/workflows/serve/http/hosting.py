"""A server's routes under uvicorn, for `cluster.local`."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from sim.runtime.requests import Rejection, Request
from sim.workflows.serve.access import Access, Address
from sim.workflows.serve.http.routes import STALLED_SECONDS, Routes, RoutesSpec

Exchange = Callable[[str | Rejection, Mapping[str, Any], float | None], dict[str, Request]]
"""`Mailbox.exchange`, as the driver calls it."""


class Impatient(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """uvicorn's protocol, which would wait for ever for the head of a request, with a limit on that."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._last_cycle = None
        self._watch = self.loop.call_later(STALLED_SECONDS, self._close_if_stalled)

    def connection_lost(self, error: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(error)

    def _close_if_stalled(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if self.cycle is self._last_cycle and not is_answering:
            self.transport.abort()
        else:
            self._last_cycle = None if is_answering else self.cycle
            self._watch = self.loop.call_later(STALLED_SECONDS, self._close_if_stalled)


@contextmanager
def in_this_process(spec: RoutesSpec, access: Access) -> Iterator[tuple[Exchange, Address]]:
    """Serve the routes from a thread, for the length of the block."""
    address = access.free_address()
    routes, loop, listening = Routes(spec), asyncio.new_event_loop(), address.bound()
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(
        uvicorn.Config(routes.app, http=Impatient, log_level="error", timeout_graceful_shutdown=2)
    )
    thread = threading.Thread(target=loop.run_until_complete, args=[server.serve([listening])], daemon=True)
    thread.start()

    def exchange(*arguments: Any) -> dict[str, Request]:
        future = asyncio.run_coroutine_threadsafe(routes.mailbox.exchange(*arguments), loop)
        try:
            return future.result()
        finally:  # After Ctrl-C, it would still be waiting when the loop is closed.
            future.cancel()

    try:
        yield exchange, address
    finally:
        server.should_exit = True
        thread.join()
        loop.close()
