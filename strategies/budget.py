"""The lowest thresholds for abstaining and for overruling f_0 that keep a budget of forgetting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import floor, sqrt
from typing import TYPE_CHECKING, TypeVar

from strategies.discriminant import LabelPolicy
from strategies.policy import Policy

if TYPE_CHECKING:
    from torch import Tensor

P = TypeVar("P", bound=Policy | LabelPolicy)


def affordable(budget: float, questions: int, margin: float) -> int:
    """Return how many `questions` may be lost, to stay `margin` standard errors within `budget`.

    Two thresholds that lose k of n calibration questions may be expected to lose (k+2)/(n+1) of others.
    """
    expected = budget / 100 * (questions + 1)
    return max(0, floor(expected - margin * sqrt(expected) + 1e-9) - 2)


@dataclass(frozen=True)
class Calibration:
    """How a policy scores the calibration questions, and how they are answered."""

    abstain: Tensor
    route: Tensor
    first_right: Tensor
    """Whether f_0 answers each one rightly."""
    right_if_routed: Callable[[list[int]], list[bool]]
    """The same for what answers in f_0's place, on the questions of these numbers."""

    def applied(self, policy: P, allowed: int, refunds: bool) -> P:
        """Return `policy` with its thresholds raised until it loses `allowed` questions at most.

        Routing may take half of those, and abstaining the rest. With `refunds`, each question that routing
        wins makes up for one that it loses. Without, it must win as many as it loses.
        """
        ranked = self.route.argsort(descending=True, stable=True)[
            : int((self.route > policy.route_above).sum())
        ]
        before = self.first_right[ranked]
        after = before.new_tensor(self.right_if_routed(ranked.tolist()))
        lost, won = ([0, *change.cumsum(0).tolist()] for change in (before & ~after, after & ~before))
        spent = [max(0, loss - win) for loss, win in zip(lost, won, strict=True)] if refunds else lost
        routed = max(
            count
            for count, loss in enumerate(spent)
            if loss <= allowed / 2 and (refunds or loss <= won[count])
        )
        kept = self.first_right.clone()
        kept[ranked[:routed]] = after[:routed] & (before[:routed] | refunds)
        spared = self.abstain[kept].sort(descending=True).values[allowed - spent[routed] :]
        return replace(
            policy,
            abstain_above=max([policy.abstain_above, *spared[:1].tolist()]),
            route_above=max([policy.route_above, *self.route[ranked[routed:]].tolist()]),
        )
