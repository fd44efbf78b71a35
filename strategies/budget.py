"""The lowest thresholds for abstaining and for overruling f_0 that keep a budget of forgetting.

A policy keeps the budget if an upper confidence bound on its loss of old skills does. The bound is Clopper
and Pearson's, on questions that are weighted down where they share a topic.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import NormalDist
from typing import TYPE_CHECKING, TypeVar

from strategies.calibration import Origin
from strategies.discriminant import LabelPolicy
from strategies.example import Example
from strategies.policy import Policy

if TYPE_CHECKING:  # Checking a config imports this package, and should wait for neither torch nor SciPy.
    from torch import Tensor

P = TypeVar("P", bound=Policy | LabelPolicy)

TOPIC_VARIANCE = 0.5
"""The assumed variance of the loss between topics, over its squared mean. docs/guarded.md measures it."""
ROUNDING = 1e-9


class Budget:
    """A budget of forgetting, and what a calibration pool can show about it.

    Args:
        points: The points of accuracy that a version may lose.
        margin: The confidence that it loses no more, in standard errors of a normal distribution.
            With None, there is no bound.
        origins: Where each calibration question comes from.
    """

    def __init__(self, points: float, margin: float | None, origins: Sequence[Origin]) -> None:
        self.points, self.margin, self.origins = points, margin, origins
        self.confidence = min(NormalDist().cdf(margin or 0), 1 - ROUNDING)
        has_upstream = any(origin.is_upstream for origin in origins)
        is_old = [origin.is_upstream or not has_upstream for origin in origins]  # Or all stand in for them.
        self.topics = Counter(origin.topic for origin, old in zip(origins, is_old, strict=True) if old)
        correlation = TOPIC_VARIANCE * points / 100  # Of two losses on one topic, when the budget is spent.
        self.weights = [
            1 / (1 + (self.topics[origin.topic] - 1) * correlation) if old else 0.0
            for origin, old in zip(origins, is_old, strict=True)
        ]
        """The share of an independent question that each is worth: 1 over its topic's design effect."""
        self.size = sum(self.weights)

    def allows(self, lost: Tensor, won: Tensor | None = None, share: float = 1.0) -> Tensor:
        """Tell, for each of several policies, whether the bound on its loss is within the budget.

        A pool that cannot show the budget holds a policy to the lowest bound that it can show.

        Args:
            lost: The summed weights of the calibration questions that each policy loses.
            won: The same for those that it wins. The two bounds are joined as a root of summed squares.
            share: How much of the room between the lowest bound and the budget it may take.
        """
        import torch
        from scipy.special import betaincinv

        if self.margin is None:
            return torch.ones_like(lost, dtype=torch.bool)

        def quantile(count: Tensor, others: Tensor, level: float) -> Tensor:
            shapes = (shape.clamp(min=ROUNDING).numpy() for shape in (count, others))
            return self.size * torch.as_tensor(betaincinv(*shapes, level))

        won = torch.zeros_like(lost) if won is None else won
        most_lost = quantile(lost + 1, self.size - lost, self.confidence)
        fewest_won = quantile(won, self.size - won + 1, 1 - self.confidence)
        bound = 100 * (lost - won + torch.hypot(most_lost - lost, won - fewest_won)) / self.size
        return bound <= self.lowest_bound + share * max(0, self.points - self.lowest_bound) + ROUNDING

    @property
    def lowest_bound(self) -> float:
        """The bound of a policy that loses only the question which set its threshold for routing."""
        from scipy.special import betaincinv

        return 100 * float(betaincinv(2, self.size - 1, self.confidence)) if self.size > 1 else 100.0

    def shortfall(self) -> str | None:
        """Return why the pool cannot show this budget and what would, or None if it can."""
        from scipy.special import gammaincinv

        if self.margin is None or self.lowest_bound <= self.points:
            return None

        def can_show(tenths: int) -> bool:
            return Budget(tenths / 10, self.margin, self.origins).lowest_bound <= tenths / 10

        smallest, count = bisect_left(range(1000), True, key=can_show) / 10, self.topics.total()
        questions = f"{count:,} calibration question{'' if count == 1 else 's'} on old skills"
        if round(self.size) < count:
            topics = (
                "one article or context"
                if len(self.topics) == 1
                else f"{len(self.topics):,} articles or contexts"
            )
            questions += f", which count as {self.size:.0f} because they are from {topics}"
        remedy = f"Set params.guarded.budget={smallest:g}"
        if self.points:
            needed = ceil(100 * gammaincinv(2, self.confidence) / self.points)
            remedy += (
                f", or give it {needed:,} unrelated questions: add to data.upstream or to the log, and see "
                "that data.pool_size and params.guarded.calibration_size admit them"
            )
        return (
            f"The data cannot support params.guarded.budget={self.points:g}. With {questions}, `guarded` can "
            f"promise only to lose at most {smallest:g} points, at {self.confidence:.0%} confidence. "
            f"{remedy}."
        )


@dataclass(frozen=True)
class Calibration:
    """How a policy scores the calibration questions, and how they are answered."""

    checks: Sequence[Example]
    abstain: Tensor
    route: Tensor
    first_right: Tensor
    """Whether f_0 answers each one rightly."""
    right_if_routed: Callable[[list[int]], list[bool]]
    """Whether what answers in f_0's place is right, on the questions of these numbers."""

    def applied(self, policy: P, budget: Budget, refunds: bool) -> P:
        """Return `policy` with its thresholds raised until it keeps `budget`.

        Routing may spend half of it, and abstaining the rest. The bound is on old skills. Besides, the
        share of all calibration questions that the policy loses stays within the budget.
        With `refunds`, each question on old skills that routing wins makes up for one that it loses.
        Without, routing must win as many as it loses.
        """
        import torch

        weights = torch.tensor(budget.weights, dtype=torch.float64)
        most_questions = budget.points / 100 * len(weights) + ROUNDING

        ranked = _ranked(self.route, self.route > policy.route_above)
        before = self.first_right[ranked]
        after = before.new_tensor(self.right_if_routed(ranked.tolist()))
        losses, wins = before & ~after, after & ~before
        refunded = wins & (weights[ranked] > 0) if refunds else torch.zeros_like(wins)
        # Item k of each total is for a threshold that routes the first k questions.
        lost, won = _totals(losses * weights[ranked]), _totals(refunded * weights[ranked])
        # The question that sets a threshold is spared only because it was seen, so it counts as lost.
        # The bound itself allows for one such question, which is left for the other threshold.
        lost[:-1] += 1
        questions = (_totals(losses) - _totals(refunded)).clamp(min=0)
        passes = budget.allows(lost, won, share=0.5) & (questions <= most_questions / 2)
        if not refunds:
            passes &= _totals(losses) <= _totals(wins)
        routed = max(passes.nonzero()[:, 0].tolist(), default=0)

        right = self.first_right.clone()
        right[ranked[:routed]] = ((before & after) | refunded)[:routed]
        at_risk = _ranked(self.abstain, right & torch.tensor([bool(row.answers) for row in self.checks]))
        declined = _totals(weights[at_risk])
        # A surplus of wins is kept, and not spent on abstaining.
        passes = budget.allows(lost[routed] + declined, won[routed]) & budget.allows(declined)
        passes &= questions[routed] + torch.arange(len(declined)) <= most_questions
        abstained = max(passes.nonzero()[:, 0].tolist(), default=0)
        return replace(
            policy,
            abstain_above=max([policy.abstain_above, *self.abstain[at_risk[abstained:]].tolist()]),
            route_above=max([policy.route_above, *self.route[ranked[routed:]].tolist()]),
        )


def _ranked(scores: Tensor, chosen: Tensor) -> Tensor:
    """Return the numbers of the chosen questions, from the highest score to the lowest."""
    order = scores.argsort(descending=True, stable=True)
    return order[chosen[order]]


def _totals(values: Tensor) -> Tensor:
    """Return the sums of the first 0, 1, ... and all of `values`."""
    from torch.nn.functional import pad

    return pad(values.double().cumsum(0), (1, 0))
