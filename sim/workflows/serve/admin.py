"""What a server does for its admin: reviewing feedback, going back, and forgetting."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

from cluster.handles import Handle
from sim.core.errors import InputError
from sim.core.wording import counted
from sim.data.logs.events import Event, reply_of
from sim.results.storage.activity import QUOTED_CHARACTERS, Piece, Status
from sim.runtime.inputs.server_inputs import ServerInputs
from sim.runtime.observer import Observer
from sim.runtime.requests import (
    AdminRequest,
    FeedbackRequest,
    ForgetRequest,
    PauseRequest,
    PinRequest,
    Receipt,
    Rejection,
    ReplyName,
    RestoreRequest,
    ReviewRequest,
    SearchRequest,
    StatusRequest,
    Undone,
    WithdrawRequest,
)
from sim.runtime.server import Server
from sim.workflows.serve.catalogue import Catalogue
from sim.workflows.serve.records import Records
from sim.workflows.serve.review import resent
from strategies import Query
from strategies.texts import folded

GOING_BACK = (RestoreRequest, WithdrawRequest, ForgetRequest)
"""The requests that may change the live version."""
UNUSED = ("set_aside", "withdrawn")
SEE_LIST = "The console and GET /v1/feedback list what is set aside."
OLDER_THAN_THE_SERVER = (
    "The run or the data that the server started from has that too, and so does version 0."
)
LOG_IS_CUT = "The log has dropped its oldest queries. What the server learned from any of those stays."


class Served(Protocol):
    """The part of `Service` that the admin's requests are made of."""

    records: Records
    catalogue: Catalogue
    episode: int

    @property
    def live(self) -> int: ...
    def append(self, events: Sequence[Event]) -> None: ...
    def receive(self, requests: Sequence[FeedbackRequest]) -> list[Receipt | Rejection]: ...
    def status(self) -> Status: ...
    def pause(self, is_paused: bool) -> None: ...
    def hurry(self) -> None: ...
    def go_back(self, number: int, resent: Sequence[int] = ()) -> list[Event]: ...
    def save(self) -> Future[None]: ...


@dataclass(frozen=True)
class Later:
    """A result that is due once a job of the training thread is done."""

    job: Future[None]
    undone: Undone

    def result(self) -> Undone:
        self.job.result()
        return self.undone


class Admin:
    """It carries out the admin's requests.

    Args:
        service: The server.
        server: Its serving actor.
        inputs: The data that it started with.
        observer: Is told what was done.
    """

    def __init__(
        self, service: Served, server: Handle[Server], inputs: ServerInputs, observer: Observer
    ) -> None:
        self._service, self._server, self._inputs, self._observer = service, server, inputs, observer

    def handle(self, request: AdminRequest) -> Any:
        """Return a request's result, which may be a `Rejection` or come `Later`."""
        service = self._service
        try:
            match request:
                case SearchRequest():
                    return service.records.ledger.search(request)
                case ReviewRequest():
                    return self._review(request)
                case WithdrawRequest():
                    return self._withdraw(request.reply)
                case ForgetRequest():
                    return self._forget(request)
                case RestoreRequest():
                    return self._missing(request.version) or self._restore(request.version)
                case PinRequest():
                    return self._missing(request.version) or self._pin(request)
                case PauseRequest():
                    service.pause(request.is_paused)
                    return service.status()
                case StatusRequest():
                    return service.status()
        except InputError as error:  # A stored version is damaged.
            return Rejection("failed", str(error))

    def _review(self, request: ReviewRequest) -> Receipt | Rejection:
        piece = self._service.records.ledger.for_review(request.reply)
        if piece is None:
            return Rejection("not_found", "No feedback on that reply is held or set aside.", "id")
        if request.approves:
            return self._service.receive([resent(piece, by_admin=True)])[0]
        self._log("dismissal", id=piece.id)
        return Receipt(None, counted=False)

    def _missing(self, number: int) -> Rejection | None:
        if number in self._service.catalogue.stored:
            return None
        if number > max(self._service.records.activity.versions):
            return Rejection("not_found", f"There is no version {number}.")
        return Rejection(
            "expired", f"Version {number} is no longer stored. serve.keep_versions sets how many are."
        )

    def _pin(self, request: PinRequest) -> Status:
        self._log("pin", version=request.version, pinned=request.is_pinned)
        return self._service.status()

    def _restore(self, number: int) -> Status:
        events = self._service.go_back(number)
        self._service.save()
        note = f"Version {number} is live again."
        if later := sum(len(event["ids"]) for event in events if event["event"] == "set_aside"):
            note += f" Set aside the later feedback on {counted(later, 'reply', 'replies')}. {SEE_LIST}"
        self._observer.note(note)
        return self._service.status()

    def _withdraw(self, reply: ReplyName) -> Undone | Rejection:
        service = self._service
        pieces = service.records.ledger.named(reply)
        if not pieces:
            return Rejection("not_found", "That reply has no feedback.", "id")
        # An update may have got a piece before it was revised.
        is_in_use = any(piece.first_episode is not None and piece.state not in UNUSED for piece in pieces)
        if not is_in_use:
            service.append(self._server.call(Server.withdraw, [pieces[0].id]))
            return Undone(service.live, relearning=0)
        undone = self._go_back_before(pieces)
        service.save()
        self._observer.note(f"Withdrew the feedback on one reply. {_relearning(undone)}")
        return undone

    def _forget(self, request: ForgetRequest) -> Undone | Later | Rejection:
        service, log = self._service, self._service.records.log
        found = [event for event in log.queries() if _is_meant(event, request)]
        cautions = [LOG_IS_CUT] if log.first_episode > 1 else []
        if not found:
            wanted = "of that user" if request.question is None else "with that question"
            return Rejection("not_found", " ".join([f"The server's log has no query {wanted}.", *cautions]))
        ids, job = {event["id"] for event in found}, None
        undone = Undone(service.live, relearning=0)
        if pieces := service.records.ledger.on(ids):
            taught_since = _first_episode(pieces, default=service.episode)
            undone = self._go_back_before(pieces)
            service.catalogue.discard_after(taught_since)
            job = service.save()
        queries = list({reply_of(event).query for event in found})
        if self._server.call(Server.erase, ids, queries) or self._is_in_pools(queries):
            cautions.append(OLDER_THAN_THE_SERVER)
        service.records.erase(ids)  # Last, so that after a kill the same request finds what is left.
        answers = {answer for piece in pieces for answer in piece.answers or ()} - {
            *self._inputs.labels.values()
        }
        if answers and (echoes := sum(event["reply"] in answers for event in log.queries())):
            others = counted(echoes, "other query", "other queries")
            cautions.append(f"A forgotten answer stays in the log as the reply to {others}.")
        undone = replace(undone, queries=len(ids), cautions=[*undone.cautions, *cautions])
        self._observer.note(f"Erased {counted(len(ids), 'query', 'queries')}. {_relearning(undone)}")
        return Later(job, undone) if job else undone

    def _is_in_pools(self, queries: Sequence[Query]) -> bool:
        pools, questions = self._inputs.pools, {folded(query.question) for query in queries}
        return any(folded(sample.question) in questions for sample in chain(pools.labelled, pools.spare))

    def _go_back_before(self, pieces: Collection[Piece]) -> Undone:
        """Restore the last version that these pieces have not touched, and resend all others that it lacks.

        To a replay, that is a restore and new feedback. What is not resent stays set aside.
        """
        service, ids, live = self._service, {piece.id for piece in pieces}, self._service.live
        clean = service.catalogue.last_without(_first_episode(pieces, default=service.episode))
        episode = service.catalogue.stored[clean].episode
        # A thumbs-up on a reply that repeats one of their answers would teach it again.
        echoes = {answer[:QUOTED_CHARACTERS] for piece in pieces for answer in piece.answers or ()}
        others = [
            piece
            for piece in service.records.ledger.since(episode)
            if piece.id not in ids and not (piece.answers is None and piece.correct and piece.reply in echoes)
        ]
        service.go_back(clean, resent=[piece.id for piece in others])
        service.append(self._server.call(Server.withdraw, sorted(ids)))
        receipts = service.receive([resent(piece, by_admin=True) for piece in self._uncontradicted(others)])
        service.hurry()
        is_lossy = clean != live and episode < service.records.log.first_episode - 1
        lost = f"The log begins after version {clean} was made, so feedback from in between is lost."
        relearning = sum(isinstance(receipt, Receipt) for receipt in receipts)
        return Undone(clean, relearning, cautions=[lost] if is_lossy else [])

    def _uncontradicted(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Leave out each piece whose query a later one gives another answer. An episode has no such order."""
        keys = self._server.call(Server.query_keys, [piece.id for piece in pieces])
        taught = {
            piece.id: [piece.reply] if piece.answers is None else piece.answers
            for piece in pieces
            if piece.state != "noted"
        }
        newest = {keys.get(id): answers for id, answers in taught.items()}
        return [
            piece
            for piece in pieces
            if piece.id not in taught or taught[piece.id] == newest[keys.get(piece.id)]
        ]

    def _log(self, event: str, **fields: Any) -> None:
        self._service.append([{"event": event, "episode": self._service.episode, **fields}])


def _first_episode(pieces: Collection[Piece], default: int) -> int:
    """Return the first episode in which one of these pieces was passed on to the updates."""
    return min((piece.first_episode for piece in pieces if piece.first_episode is not None), default=default)


def _is_meant(event: Event, request: ForgetRequest) -> bool:
    """Tell whether a logged query is to be forgotten. The later turns of a chat repeat its earlier ones."""
    if request.question is None:
        return event.get("user") == request.user
    query = Query(event["question"], chat=event.get("chat", ""))
    asked = [query.question, *(turn["content"] for turn in query.messages if turn["role"] == "user")]
    is_its_beginning = event.get("uncut") and folded(request.question).startswith(folded(query.question))
    return bool(is_its_beginning) or folded(request.question) in map(folded, asked)


def _relearning(undone: Undone) -> str:
    again = (
        f", and will learn {counted(undone.relearning, 'piece')} of feedback again"
        if undone.relearning
        else ""
    )
    return " ".join([f"Version {undone.version} is live{again}.", *undone.cautions])
