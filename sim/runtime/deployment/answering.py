"""Clients' queries while they are being answered. No query waits for the end of another's reply."""

import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

from sim.models.continuous import Decoder, Deferred
from sim.models.decoding import Hypothesis
from sim.runtime.deployment.replica import Replica
from sim.runtime.requests import Completion, Progress, QueryRequest, Rejection
from sim.runtime.versions.version import Version

Requests = Mapping[str, QueryRequest]
Results = dict[str, Completion | Progress | Rejection]
LONGEST_TURN = 0.1
"""The seconds for which it decodes before it takes new requests, unless a reply ends sooner."""


class Answering:
    """It answers by a replica's live version, in one decoding loop if the model has one.

    Args:
        replica: The replica.
        working: Returns the block in which to compute.
    """

    def __init__(self, replica: Replica, working: Callable[[], AbstractContextManager[None]]) -> None:
        self.replica, self._working = replica, working
        self._decoder: Decoder | None = None
        self._open: dict[str, tuple[QueryRequest, list[Hypothesis]]] = {}

    def switch_to(self, version: Version) -> None:
        """Answer with this version from now on. Open requests go on if it has the same weights."""
        self.replica.switch_to(version)
        if self._decoder and self._decoder.module is not version.module:
            self._decoder = None

    def abandon(self) -> dict[str, QueryRequest]:
        """Stop answering the open requests, and return them."""
        requests = {key: request for key, (request, _) in self._open.items()}
        self._decoder, self._open = None, {}
        return requests

    def advance(self, requests: Requests) -> Results:
        """Take new requests. Return the results of all that have ended, and the progress of open streams."""
        results = {} if self._decoder else self._start_over()
        if self._decoder is None:
            return results | self._whole(requests)
        results |= self._begin(self._decoder, requests)
        if not self._open:
            return results
        try:
            self._decode(self._decoder, seconds=0 if results or self._streams() else LONGEST_TURN)
        except Exception:
            traceback.print_exc()
            return results | self._start_over()
        results |= self._finish(self._decoder)
        return results | {key: self._progress(self._decoder, key) for key in self._streams()}

    def _start_over(self) -> Results:
        """Take a new loop. The open requests are answered at once, so that no run of releases starves one."""
        version, requests = self.replica.version, self.abandon()
        self._decoder = version.task.decoder(version.module, version.batch_tokens)
        return self._whole(requests)

    def _begin(self, decoder: Decoder, requests: Requests) -> Results:
        """Return the results that need no loop, such as a responder's own. The other requests join it."""
        try:
            with decoder.deferring():
                return self._complete(requests)
        except (Deferred, Exception) as signal:
            if len(requests) > 1:  # Only one by one does it show whose replies were asked for.
                return _singly(requests, lambda single: self._begin(decoder, single))
            if not isinstance(signal, Deferred):
                return _failed(requests, signal)
            for key, request in requests.items():
                self._open[key] = request, list(map(decoder.join, signal.requests))
            return {}

    def _decode(self, decoder: Decoder, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._working(), self.replica.version.task.language_model.inferring(decoder.module):
            decoder.step()
            while not self._ended() and time.monotonic() < deadline:
                decoder.step()

    def _streams(self) -> list[str]:
        """Return the keys of the open requests whose text can be sent while it is written."""
        if not self.replica.version.can_stream:
            return []
        return [key for key, (request, replies) in self._open.items() if request.alias and len(replies) == 1]

    def _progress(self, decoder: Decoder, key: str) -> Progress:
        request, (reply,) = self._open[key]
        # With the client's stops, so that a text which may become one is held back.
        so_far = decoder.shown(replace(reply, request=replace(reply.request, stop=request.stop)))
        text, _, _ = self.replica.within_limits(request, so_far)
        return Progress(text, self.replica.version.number)

    def _ended(self) -> list[str]:
        return [key for key, (_, replies) in self._open.items() if all(one.finish_reason for one in replies)]

    def _finish(self, decoder: Decoder) -> Results:
        ended = {key: self._open.pop(key) for key in self._ended()}
        with decoder.supplying([reply for _, replies in ended.values() for reply in replies]):
            return self._whole({key: request for key, (request, _) in ended.items()})

    def _whole(self, requests: Requests) -> Results:
        """Answer a batch. A query on which that fails takes no other with it."""
        try:
            return self._complete(requests)
        except Exception as error:
            return _singly(requests, self._whole) if len(requests) > 1 else _failed(requests, error)

    def _complete(self, requests: Requests) -> Results:
        if not requests:
            return {}
        with self._working():
            return dict(zip(requests, self.replica.complete(list(requests.values())), strict=True))


def _singly(requests: Requests, answer: Callable[[Requests], Results]) -> Results:
    results: Results = {}
    for key, request in requests.items():
        results |= answer({key: request})
    return results


def _failed(requests: Requests, error: BaseException) -> Results:
    return dict.fromkeys(requests, Rejection("failed", f"The server could not answer this query: {error}"))
