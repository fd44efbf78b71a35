"""The feedback record, which travels from a log's reader or the HTTP route to a strategy."""

from dataclasses import KW_ONLY, dataclass

from strategies.responder import Query


@dataclass(frozen=True)
class Feedback:
    """What a user says about one reply. With only an `id`, it says that no feedback will come.

    A sender fills in what the user said. The deployment adds the query and the reply, and works out what
    follows for `answers`, `correct` and `rejected`, before a strategy sees it.

    Example:
        >>> correction = Feedback(7, answers=("Paris",))
        >>> thumbs_down = Feedback(8, correct=False)
    """

    id: int
    """The id that the deployment gave the query."""
    answers: tuple[str, ...] | None = None
    """The right answers, if they are known. An empty tuple says that the right answer is to abstain."""
    correct: bool | None = None
    """A thumbs-up or thumbs-down. It counts only where `answers` are unknown."""
    scorer: str | None = None
    """The built-in scorer that the query's dataset is published with, if there is one."""
    about: str | None = None
    """The reply that `correct` is about, where that is from a log and may not be the served one."""
    _: KW_ONLY
    query: Query | None = None
    """What the user asked. A strategy always has it."""
    reply: str | None = None
    """The reply that was served."""
    version: int | None = None
    """The number of the version that gave that reply."""
    rejected: str | None = None
    """A reply that is known to be wrong: one that got a thumbs-down, was corrected, or lost a comparison."""
    time: float | None = None
    """When the feedback came, in seconds since 1970, if that is known."""
