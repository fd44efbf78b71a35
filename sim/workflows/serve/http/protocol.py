"""The bodies of the server's own routes, its errors, and the ids of its replies."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from sim.core.indentation import trimmed
from sim.data.rows import check_texts
from sim.results.storage.activity import STATES, Piece, Status
from sim.runtime.requests import FeedbackRequest, ForgetRequest, Receipt, Rejection, ReplyName, SearchRequest
from strategies import Feedback
from strategies.feedback import thumb_of

Body = TypeVar("Body", bound=BaseModel)
User = Annotated[str, Field(max_length=256)]
Number = Annotated[int, Field(ge=0, lt=2**63)]
LONGEST_COMMENT = 2000
STATUSES = {
    "invalid_request": 400,
    "unsupported_parameter": 400,
    "invalid_api_key": 401,
    "wrong_key": 403,
    "not_found": 404,
    "wrong_method": 405,
    "timeout": 408,
    "expired": 410,
    "too_large": 413,
    "overloaded": 429,
    "failed": 500,
    "unavailable": 503,
}


class RequestError(Exception):
    """A request that is answered with an error."""

    def __init__(self, rejection: Rejection) -> None:
        self.rejection, self.status = rejection, STATUSES[rejection.code]

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed a little later."""
        return self.status in (429, 503)

    def body(self) -> dict[str, Any]:
        """Return the error in OpenAI's format."""
        client_error = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else client_error
        return {"error": {**vars(self.rejection), "type": kind}}


def _not_blank(answer: str) -> str:
    """Return a correction without the white space around it, but with its indentation."""
    if not answer.strip():
        raise ValueError("it is blank")
    return trimmed(answer)


class FeedbackBody(BaseModel, extra="forbid", strict=True):
    """The body of a request that gives feedback."""

    id: str
    correct: bool | None = None
    answer: Annotated[str, AfterValidator(_not_blank)] | None = None
    score: float | None = Field(None, ge=0, le=1)
    stars: int | None = Field(None, ge=1, le=5)
    rejected: Annotated[str, AfterValidator(_not_blank)] | None = None
    comment: Annotated[str, Field(max_length=LONGEST_COMMENT)] | None = None
    new_label: bool = False

    def request(self, server_id: str, by_admin: bool) -> FeedbackRequest:
        """Return what it says, or raise unless it is about a reply of this server."""
        if self.new_label and not by_admin:
            raise RequestError(Rejection("wrong_key", "'new_label' needs the admin key.", "new_label"))
        if sum(rating is not None for rating in (self.correct, self.score, self.stars)) > 1:
            raise invalid("Give only one of 'correct', 'score' and 'stars'.", "score")
        score = self.score if self.stars is None else (self.stars - 1) / 4
        correct = self.correct if score is None else thumb_of(score)
        if self.rejected and not (correct or self.answer):
            raise invalid("'rejected' needs the reply that beat it: 'answer', or a thumbs-up.", "rejected")
        for name in ("answer", "rejected", "comment"):
            try:
                check_texts(getattr(self, name) or "")
            except ValueError as error:
                raise invalid(f"'{name}' cannot be used: {error}.", name) from error
        feedback = Feedback(
            answers=None if self.answer is None else (self.answer,),
            correct=correct,
            rejected=self.rejected,
            time=round(time.time(), 3),
            score=score,
            comment=(self.comment or "").strip() or None,
        )
        if feedback.is_empty:
            raise invalid("Feedback needs 'correct', 'answer', 'score', 'stars' or 'comment'.", "correct")
        reply = name_of(self.id, server_id)
        if isinstance(reply, str):
            return FeedbackRequest(feedback, by_admin, self.new_label, alias=reply)
        return FeedbackRequest(replace(feedback, id=reply), by_admin, self.new_label)


class ForgetBody(BaseModel, extra="forbid", strict=True):
    """The body of a request to forget."""

    question: Annotated[str, AfterValidator(_not_blank)] | None = None
    user: Annotated[User, Field(min_length=1)] | None = None

    def request(self) -> ForgetRequest:
        """Return what it says, or raise unless that is one thing."""
        if (self.question is None) == (self.user is None):
            raise invalid("Give either 'question' or 'user'.", "question")
        return ForgetRequest(self.question, self.user)


class Search(BaseModel, extra="forbid"):
    """The parameters of a search for feedback."""

    q: str = Field("", max_length=1000)
    state: str = ""
    version: Number | None = None
    before: Number | None = None
    limit: int = Field(100, ge=1, le=1000)

    def request(self, server_id: str) -> SearchRequest:
        """Return what it asks. A `q` that is a reply's id finds the feedback on that reply."""
        if self.state not in ("", *STATES):
            raise invalid(f"'state' must be one of {', '.join(STATES)}.", "state")
        text = self.q.strip()
        reply = name_of(text, server_id) if text.startswith(id_of("", server_id)) else None
        return SearchRequest(
            text=text if reply is None else "",
            state=self.state or None,
            version=self.version,
            reply=reply,
            before=self.before,
            limit=self.limit,
        )


def id_of(name: ReplyName, server_id: str) -> str:
    """Return the id that clients know a reply by."""
    return f"chatcmpl-{server_id}-{name}"


def name_of(id: str, server_id: str) -> ReplyName:
    """Return the number or the alias in a reply's id, or raise unless that is one of this server's."""
    found = re.fullmatch(id_of("(?:([0-9]{1,18})|(s[0-9a-f]{16}))", server_id), id)
    if not found:
        raise RequestError(Rejection("not_found", "No reply of this server has that id.", "id"))
    return found[2] or int(found[1])


def version_of(text: str) -> int:
    """Return the number that a route or a form names a version by."""
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise RequestError(Rejection("not_found", "A version is named by its number."))
    return int(text)


def parsed(schema: type[Body], content: bytes) -> Body:
    """Return a request's body, or raise an error that names its first fault."""
    try:
        return schema.model_validate_json(content)
    except ValidationError as error:
        raise _first_fault(error) from error


def validated(schema: type[Body], fields: Mapping[str, Any]) -> Body:
    """Do as `parsed`, with the fields of a form or of a URL."""
    try:
        return schema.model_validate(dict(fields))
    except ValidationError as error:
        raise _first_fault(error) from error


def _first_fault(error: ValidationError) -> RequestError:
    problem = error.errors()[0]
    name = str(problem["loc"][0])[:80] if problem["loc"] else None
    return invalid(f"{repr(name) if name else 'The body'} cannot be used: {problem['msg']}.", name)


def versions_body(status: Status) -> dict[str, Any]:
    """Return the versions and the refused updates, the oldest first."""
    versions, refused = [], []
    for entry in status.activity.updates:
        shared = {
            "created": int(entry.time),
            "errors": entry.errors,
            "left_out": entry.left_out,
            "gate": entry.gate,
        }
        if entry.version is None:
            refused.append(shared | {"reason": entry.refusal})
        else:
            version = {
                "version": entry.version,
                "parent": status.parent(entry.version),
                "live": entry.version == status.live,
                "restorable": entry.is_stored,
                "pinned": entry.is_pinned,
                "kl": entry.kl,
                "feedback": entry.feedback,
                "worth": entry.worth and asdict(entry.worth),
                "trial": entry.trial,
            }
            versions.append(version | shared)
    return {
        "object": "list",
        "live": status.live,
        "updating": status.is_updating,
        "paused": status.is_paused,
        "on_trial": status.on_trial,
        "replicas": status.replicas,
        "data": versions,
        "refused": refused,
        **{state: len(status.activity.listed(state)) for state in ("held", "retrying", "set_aside")},
    }


def receipt_body(id: str, receipt: Receipt) -> dict[str, Any]:
    """Return the acknowledgement of feedback on the reply with this id."""
    body = {
        "id": id,
        "object": "feedback",
        "counted": receipt.counted,
        "correct": receipt.correct,
    }
    return body | ({"held": receipt.held} if receipt.held else {})


def unlearned_body(status: Status, server_id: str) -> dict[str, Any]:
    """Return the feedback that is held, retried or set aside."""
    entries = [
        {
            "id": id_of(entry.alias or id, server_id),
            "state": entry.state,
            "reason": entry.reason,
            "created": int(entry.time),
            "question": entry.question,
            "answers": entry.answers,
        }
        for id, entry in status.activity.unlearned.items()
    ]
    return {"object": "list", "data": entries}


def pieces_body(pieces: Sequence[Piece], server_id: str) -> dict[str, Any]:
    """Return the result of a search."""
    shown = ("number", "state", "reason", "version", "user", "question", "reply")
    said = ("correct", "answers", "rejected", "score", "comment")
    entries = [
        {"id": id_of(piece.alias or piece.id, server_id), "created": int(piece.time)}
        | {name: getattr(piece, name) for name in (*shown, *said)}
        for piece in pieces
    ]
    return {"object": "list", "data": entries}


def invalid(message: str, param: str | None) -> RequestError:
    """Return the error for a request whose parameter `param` cannot be used."""
    return RequestError(Rejection("invalid_request", message, param))
