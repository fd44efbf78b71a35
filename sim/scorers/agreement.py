"""How well a judge agrees with the users of a log. One that does no better than chance decides nothing."""

import math
from collections.abc import Sequence
from random import Random
from statistics import fmean

from pydantic import BaseModel

from sim.core.samples import Sample
from sim.scorers.base import Case, Duel, Scorer

CHANCE = 50
FEWEST_OF_A_KIND, MOST_OF_A_KIND = 10, 60
"""The thumbs-up, thumbs-down and corrections that a judge is checked on, of each."""
Z_95 = 1.96


class Rate(BaseModel):
    """A percentage of agreement, on which chance gets 50, with the half width of its 95% interval."""

    percent: float
    margin: float
    count: int

    def __str__(self) -> str:
        return f"{self.percent:.0f} ± {self.margin:.0f}%"


class Agreement(BaseModel):
    """A judge's agreement with a log's users. Where it cannot tell, it counts as half right."""

    thumbs: Rate | None = None
    """The mean of its agreement with thumbs-up and with thumbs-down, or None if either are too few."""
    corrections: Rate | None = None
    """How often it prefers a user's correction to the reply that was corrected."""

    @property
    def is_no_better_than_chance(self) -> bool:
        """Whether it was measured, and no rate is clearly above chance, or one is not above it at all."""
        rates = [rate for rate in (self.thumbs, self.corrections) if rate]
        is_clearly_better = any(rate.percent - rate.margin > CHANCE for rate in rates)
        return bool(rates) and (not is_clearly_better or any(rate.percent <= CHANCE for rate in rates))

    def __str__(self) -> str:
        found = []
        if self.thumbs:
            found.append(f"agrees with {self.thumbs} of {self.thumbs.count} thumbs")
        if self.corrections:
            found.append(f"prefers {self.corrections} of {self.corrections.count} corrections")
        if not found:
            return "The judge could not be checked, since there are too few logged replies with feedback."
        return f"The judge {', and '.join(found)}. Chance would get {CHANCE}%."


def agreement_of(judge: Scorer, log: Sequence[Sample]) -> Agreement:
    """Check a judge on a log's own replies. It gets no comment, which would give the thumb away.

    Args:
        judge: A scorer that `needs_no_reference`.
        log: The queries, with their logged replies and their feedback.
    """

    def some(samples: list[Sample]) -> list[Sample]:
        is_enough = len(samples) >= FEWEST_OF_A_KIND
        return Random(0).sample(samples, min(MOST_OF_A_KIND, len(samples))) if is_enough else []

    replied = [sample for sample in log if sample.logged]
    liked = some([sample for sample in replied if sample.logged in sample.answers])
    rejected = [sample for sample in replied if sample.rejected == sample.logged not in sample.answers]
    disliked, corrected = some(rejected), some([sample for sample in rejected if sample.answers])
    agreement = Agreement()
    if liked and disliked:
        verdicts = judge.approve([Case(sample.query, str(sample.logged), ()) for sample in liked + disliked])
        approvals = [0.5 if verdict is None else float(verdict) for verdict in verdicts]
        on_disliked = [1 - approval for approval in approvals[len(liked) :]]
        agreement.thumbs = _rate(approvals[: len(liked)], on_disliked)
    if corrected:
        leads = judge.prefer(
            [Duel(sample.query, sample.answers[0], str(sample.logged)) for sample in corrected]
        )
        agreement.corrections = _rate([(1 + (lead or 0)) / 2 for lead in leads])
    return agreement


def _rate(*groups: Sequence[float]) -> Rate:
    """Return the mean of the groups' means, for values from 0 to 1."""
    variance = 0.0
    for values in groups:
        padded = [*values, 0, 1]  # After Agresti and Caffo. Without them, equal values would be certain.
        mean = fmean(padded)
        variance += fmean((value - mean) ** 2 for value in padded) / len(padded)
    return Rate(
        percent=100 * fmean(map(fmean, groups)),
        margin=100 * Z_95 * math.sqrt(variance) / len(groups),
        count=sum(map(len, groups)),
    )
