"""The feedback record, which travels from a log's reader or the HTTP route to a strategy, and its meaning."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from strategies.responder import Query

UNSERVED = -1
"""The id of feedback that is about no reply of the deployment, such as a labelled example."""
LIKED_FROM, DISLIKED_UP_TO = 0.7, 0.4
"""The scores that count as a thumbs-up and as a thumbs-down. Of five stars, those are 4 or 5, and 1 or 2."""


@dataclass(frozen=True)
class Feedback:
    """What a user says about one reply. With only an `id`, it says that no feedback will come.

    A sender fills in what the user said. The deployment adds the query and the reply, and `interpret` works
    out `answers`, `rejected` and `verdict`, before a strategy sees it.

    Example:
        >>> correction = Feedback(7, answers=("Paris",))
        >>> thumbs_down = Feedback(8, correct=False)
    """

    id: int = UNSERVED
    """The id that the deployment gave the query."""
    answers: tuple[str, ...] | None = None
    """The right answers, if they are known. An empty tuple says that the right answer is to abstain."""
    correct: bool | None = None
    """The user's thumbs-up or thumbs-down, if there was one."""
    scorer: str | None = None
    """The built-in scorer that the query's dataset is published with, if there is one."""
    about: str | None = None
    """The reply that `correct` is about, where that is from a log and may not be the served one."""
    _: KW_ONLY
    query: Query | None = None
    """What the user asked. A strategy always has it."""
    reply: str | None = None
    """The reply that was served, or None if there was none."""
    is_cut: bool = False
    """Whether a limit cut off the reply that the user saw."""
    version: int | None = None
    """The number of the version that gave the reply."""
    rejected: str | None = None
    """A reply that is known to be wrong: one that lost a comparison, got a thumbs-down, or was corrected."""
    verdict: bool | None = None
    """Whether `reply` is right, or None if that is unknown. A sender that has scored the reply may set it."""
    time: float | None = None
    """When the feedback came, in seconds since 1970, if that is known."""
    score: float | None = None
    """The user's stars or score, from 0 for the worst to 1 for the best. `correct` follows from it."""
    comment: str | None = None
    """What the user wrote about the reply, such as "too long". It is never a right answer."""

    @property
    def is_empty(self) -> bool:
        """Whether it says nothing about any reply."""
        return self.comment is None and self._gives_no_verdict

    @property
    def is_only_a_comment(self) -> bool:
        """Whether it has a comment and nothing else, and so adds to earlier feedback on its reply."""
        return self.comment is not None and self._gives_no_verdict

    @property
    def _gives_no_verdict(self) -> bool:
        return self.answers is None and self.correct is None and self.rejected is None and self.score is None


def thumb_of(score: float) -> bool | None:
    """Return the thumb that a score from 0 to 1 counts as, or None for a middling one."""
    if round(score, 9) >= LIKED_FROM:
        return True
    return False if round(score, 9) <= DISLIKED_UP_TO else None


def _is_among(reply: str, answers: Sequence[str]) -> bool:
    return reply in answers


def interpret(
    feedback: Feedback, is_correct: Callable[[str, Sequence[str]], bool | None] = _is_among
) -> Feedback:
    """Return the feedback with the `answers`, `rejected` reply and `verdict` that follow from it.

    A thumbs-up makes its reply a right answer, unless that is empty or was cut off. A thumbs-down or a
    correction makes it the rejected one, unless the sender names another.

    Args:
        feedback: What the user said, with the reply that was served.
        is_correct: Tells whether a reply is one of some right answers or, given none, the abstention.
            By default it compares the texts.

    Example:
        >>> corrected = interpret(Feedback(answers=("Paris",), reply="Lyon"))
        >>> corrected.verdict, corrected.rejected
        (False, 'Lyon')
        >>> interpret(Feedback(correct=True, reply="Paris")).answers
        ('Paris',)
    """
    if feedback.correct is None and feedback.score is not None:
        feedback = replace(feedback, correct=thumb_of(feedback.score))
    seen = feedback.reply if feedback.about is None else feedback.about
    reply, answers, verdict = feedback.reply, feedback.answers, feedback.verdict
    if feedback.is_cut and reply and seen is not None and reply.startswith(seen):
        reply = seen  # Nobody saw the rest.

    # A form for corrections begins with the reply in it, so getting that back unchanged corrects nothing.
    if verdict is None and answers == (seen,) and (feedback.correct is False or feedback.is_cut):
        answers = None
    names_answers = answers is not None
    if feedback.correct and seen and not feedback.is_cut:
        liked = () if is_correct(seen, ()) else (seen,)
        answers = tuple(dict.fromkeys((*(answers or ()), *liked)))

    if verdict is None:
        if reply is None or seen is None or (reply == seen and not names_answers):
            verdict = feedback.correct
        elif answers is not None:
            verdict = is_correct(reply, answers)
        elif is_correct(reply, [seen]):  # A thumb on another reply says nothing of this one.
            verdict = feedback.correct

    rejected = feedback.rejected
    if rejected is None and feedback.correct is False and answers is None:
        rejected = seen
    elif rejected is None and verdict is False:
        rejected = reply
    return replace(feedback, answers=answers, rejected=rejected, verdict=verdict)
