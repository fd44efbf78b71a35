"""What a simulated user says about a reply, short of giving the right answer."""

from sim.core.samples import Outcome
from sim.scorers.graded import F1
from strategies import Feedback
from strategies.feedback import thumb_of

LENGTH_FACTOR = 1.5
"""A reply with this many times the right answer's words is too long, and with as many fewer too short."""


def rating_of(outcome: Outcome, as_stars: bool, is_mistaken: bool) -> Feedback:
    """Return a thumb on a reply, or the score of one to five stars. A mistaken one is the opposite."""
    if outcome.correct is None:
        return Feedback()
    if not as_stars:
        return Feedback(correct=outcome.correct != is_mistaken)
    answers = outcome.sample.answers
    overlap = F1().score(outcome.answer.text, answers) if answers else 0.0
    score = 1.0 if outcome.correct else round(3 * overlap) / 4  # A wrong reply gets at most four stars.
    score = 1 - score if is_mistaken else score
    return Feedback(correct=thumb_of(score), score=score)


def comment_on(outcome: Outcome) -> str:
    """Return a comment on a wrong reply."""
    words = len(outcome.answer.text.split())
    wanted = len(outcome.sample.answers[0].split()) if outcome.sample.answers else words
    if words > LENGTH_FACTOR * wanted:
        return "too long"
    return "too short" if LENGTH_FACTOR * words < wanted else "wrong"
