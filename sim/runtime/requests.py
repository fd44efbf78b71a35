"""What clients ask of a live server, and what they get back. None of it knows HTTP or needs torch."""

from dataclasses import dataclass

from strategies import Feedback, Query
from strategies.feedback import UNSERVED


@dataclass(frozen=True)
class QueryRequest:
    """A query, with the client's own limits on the reply."""

    query: Query
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Completion:
    """The reply to a query."""

    query: Query
    """The query as the model read it."""
    version: int
    text: str
    """The reply. It is `Unfinished` if a limit has taken anything from it."""
    prompt_tokens: int
    completion_tokens: int
    is_cut: bool
    """Whether a limit on tokens ended it."""
    shortened: bool
    """Whether the query was cut to fit the model."""
    id: int = UNSERVED
    """The id under which its feedback can come, once the deployment has logged it."""


@dataclass(frozen=True)
class FeedbackRequest:
    """A client's feedback, and what its sender may do."""

    feedback: Feedback
    by_admin: bool = False
    """Whether it came with the admin key, so that it is never held."""
    new_label: bool = False
    """Whether the admin means its answer as a label of its own, even if it looks like a typo."""


@dataclass(frozen=True)
class Receipt:
    """The acknowledgement of feedback."""

    correct: bool | None
    """Whether the reply counts as right, or None if the scorer cannot tell or the feedback is not counted."""
    held: str | None = None
    """Why it waits for the admin key, if it does."""
    counted: bool = True
    """False if it is a repeat, or is held."""


@dataclass(frozen=True)
class ReviewRequest:
    """The admin's decision on feedback that is held or set aside."""

    id: int
    approves: bool
    """Whether it is to be learned after all. If not, it only leaves the list."""


@dataclass(frozen=True)
class RestoreRequest:
    """A wish to go back to an earlier version."""

    version: int


@dataclass(frozen=True)
class StatusRequest:
    """A wish to know the server's traffic and versions."""


@dataclass(frozen=True)
class Rejection:
    """The reason why a request was not carried out."""

    code: str
    """Its kind, such as `not_found`."""
    message: str
    param: str | None = None


Request = QueryRequest | FeedbackRequest | ReviewRequest | RestoreRequest | StatusRequest
