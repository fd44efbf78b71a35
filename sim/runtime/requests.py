"""What clients ask of a live server, and what they get back. None of it knows HTTP or needs torch."""

from dataclasses import dataclass, field

from strategies import Feedback, Query
from strategies.feedback import UNSERVED
from strategies.sampling import Sampling, Token

ReplyName = int | str
"""A reply's id or, if it was streamed, its alias."""


@dataclass(frozen=True)
class QueryRequest:
    """A query, with the client's own limits on the reply."""

    query: Query
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    user: str | None = None
    alias: str | None = None
    """For a reply that is to be streamed, its name. Ids follow the order in which replies end."""


@dataclass(frozen=True)
class Progress:
    """The beginning of a reply that is being streamed."""

    text: str
    version: int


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
    tokens: tuple[Token, ...] = ()
    """The tokens of `text` with their probabilities, unless it comes from something that has none."""
    user: str | None = None
    alias: str | None = None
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
    alias: str | None = None
    """The alias of its reply, if the client has that in place of the id."""
    is_resent: bool = False
    """Whether it is feedback that the server has had, and is to learn again after going back."""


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
    """The admin's decision on the feedback on a reply."""

    reply: ReplyName
    approves: bool
    """Whether what is held or set aside is to be learned after all. If not, it only leaves that list."""


@dataclass(frozen=True)
class WithdrawRequest:
    """A wish to undo the feedback on a reply, and no other."""

    reply: ReplyName


@dataclass(frozen=True)
class ForgetRequest:
    """A wish to erase the queries with this question, or all of this user's."""

    question: str | None = None
    user: str | None = None


@dataclass(frozen=True)
class Undone:
    """What it took to withdraw feedback, or to forget queries."""

    version: int
    """The version that is now live."""
    relearning: int
    """How many other pieces of feedback that version lacks, and the next update learns again."""
    queries: int = 0
    """How many queries were erased."""
    cautions: list[str] = field(default_factory=list)
    """What it could not reach, or could not keep, in sentences."""


@dataclass(frozen=True)
class RestoreRequest:
    """A wish to go back to an earlier version."""

    version: int


@dataclass(frozen=True)
class PinRequest:
    """A wish to keep a version on disk, or to let it be thinned out again."""

    version: int
    is_pinned: bool


@dataclass(frozen=True)
class PauseRequest:
    """A wish to begin no more updates, or to go on learning."""

    is_paused: bool


@dataclass(frozen=True)
class StatusRequest:
    """A wish to know the server's traffic and versions."""


@dataclass(frozen=True)
class SearchRequest:
    """A wish to list feedback, the newest first."""

    text: str = ""
    """A phrase in its question, reply, answer, comment or user."""
    state: str | None = None
    version: int | None = None
    """The version that learned it."""
    reply: ReplyName | None = None
    before: int | None = None
    """The `number` of the last piece on the page before."""
    limit: int = 100


@dataclass(frozen=True)
class Rejection:
    """The reason why a request was not carried out."""

    code: str
    """Its kind, such as `not_found`."""
    message: str
    param: str | None = None


AdminRequest = (
    ReviewRequest
    | WithdrawRequest
    | ForgetRequest
    | RestoreRequest
    | PinRequest
    | PauseRequest
    | StatusRequest
    | SearchRequest
)
Request = QueryRequest | FeedbackRequest | AdminRequest
