"""f_t(x) = the abstention if a(x) > τ_a, else the new weights' answer if r(x) > τ_r, else f_0(x).

The heads a and r are kernel ridge regressions on f_0's features of x. The thresholds τ_a and τ_r are the
lowest that keep the accuracy lost on calibration questions within `budget`. This method is this project's
own, and has no paper.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import floor
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

import strategies
from strategies import Episode, Example, Kernel, Policy, Strategy
from strategies.policy import checked_prompt

if TYPE_CHECKING:
    from torch import Tensor

WIDE, NARROW = 2.0, 0.05
"""The kernel's widths. Only a near-copy of a question comes within the second."""
JITTER = 1e-3
LEAST_THRESHOLD = 0.05
"""The lowest threshold for abstaining, so that a head that learned nothing spends no budget on noise."""


def affordable(budget: float, questions: int) -> int:
    """Return how many of the calibration `questions` a version may lose within `budget` points.

    Two thresholds that lose k of n calibration questions may be expected to lose (k+2)/(n+1) of others.
    """
    return max(0, floor(budget / 100 * (questions + 1) + 1e-9) - 2)


class Guarded(Strategy):
    """Learn within a budget: heads on f_0's features decide when to abstain, and when new weights answer."""

    name = "guarded"
    needs_calibration = True

    class Options(strategies.Options):
        budget: float = Field(3.0, ge=0, le=100)
        """The points of accuracy that a version may lose on questions like the calibration pool's."""
        probe: Annotated[str, AfterValidator(checked_prompt)] | None = None
        """A second prompt whose features the heads read; its `{context}` is the sentence of f_0's answer."""
        buffer_size: int = Field(2048, ge=1, le=8192)
        """The latest queries with feedback that the heads are fitted to; at most 8,192."""
        calibration_size: int = Field(1000, ge=1)
        """The most calibration questions that the thresholds are set on."""
        ridge: float = Field(0.3, gt=0)
        """How little the heads conclude about other queries from each one."""
        exact: bool = True
        """Also fit the heads exactly at the queries with feedback."""
        route_above: float = Field(0.15, gt=0)
        """How much likelier than f_0 the new weights must be to be right, for them to answer."""

    options: Options

    def start(self) -> None:
        import torch

        drafts = self.learner.drafts(self.checks, self.options.probe)
        self.check_features = features = torch.stack([draft.features for draft in drafts])
        self.first_right = torch.tensor([draft.correct for draft in drafts])
        self.kernel = Kernel(features.mean(0), features.std(0, correction=0) + 1e-3, (WIDE, NARROW))
        self.heard: dict[Example, tuple[Tensor, bool, int]] = {}
        """Each query's point, whether f_0 lacks its answer, and the new weights' gain before they met it."""
        self.fitted: Policy | None = None

    @property
    def checks(self) -> Sequence[Example]:
        """The calibration examples that the thresholds are set on."""
        return self.calibration[: self.options.calibration_size]

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        """Record the feedback, and keep only the rows whose answer f_0 lacks.

        Abstaining is left to a head.
        """
        latest = {row.inputs: row for row in [*episode.successes, *episode.errors]}
        again = {row: self.heard[row] for row in latest.values() if row in self.heard}
        # A query that returns is among the latest again, and its new label replaces the old.
        self.heard = {row: known for row, known in self.heard.items() if row.inputs not in latest}
        self.heard |= again
        fresh = [row for row in latest.values() if row not in again]
        answerable = [row for row in fresh if row.answers]
        now_right = dict(zip(answerable, self.learner.correct(answerable), strict=True))
        for row, draft in zip(fresh, self.learner.drafts(fresh, self.options.probe), strict=True):
            gain = now_right[row] - draft.correct if row.answers else 0
            point = self.kernel.points(draft.features[None])[0]
            self.heard[row] = point, bool(row.answers) and not draft.correct, gain
        lacking = [row for row in rows if row in self.heard and self.heard[row][1]]
        self.heard = dict(list(self.heard.items())[-self.options.buffer_size :])
        return lacking

    def after_update(self, episode: Episode) -> None:
        if self.heard:
            self.fitted = self.calibrated(self.heads())

    def policy(self) -> Policy | None:
        return self.fitted

    def heads(self) -> Policy:
        """Fit the heads to the feedback so far, and return them as a policy that is not yet calibrated.

        Kernel ridge regression serves unseen queries. A narrow kernel then makes up the rest at seen ones.
        """
        import torch

        options, heard = self.options, self.heard.items()
        centres = torch.stack([point for _, (point, _, _) in heard])
        for_unseen = torch.tensor([[not row.answers, gain] for row, (_, _, gain) in heard]).double()
        for_seen = torch.tensor([[not row.answers, lacks] for row, (_, lacks, _) in heard]).double()
        (wide, narrow), identity = self.kernel(centres, centres).double(), torch.eye(len(centres))
        general = torch.linalg.solve(wide + options.ridge * identity, for_unseen)
        particular = torch.linalg.solve(narrow + JITTER * identity, for_seen - wide @ general)
        weights = torch.stack([general, particular * options.exact]).float()
        return Policy(self.kernel, centres, weights, LEAST_THRESHOLD, options.route_above, options.probe)

    def calibrated(self, heads: Policy) -> Policy:
        """Return `heads` with the lowest thresholds within the budget.

        Routing may take half of the budget, and abstaining the rest.
        """
        allowed = affordable(self.options.budget, len(self.checks))
        abstain, route = heads.scores(self.check_features)
        ranked = route.argsort(descending=True, stable=True)[: int((route > heads.route_above).sum())]
        before = self.first_right[ranked]
        after = before.new_tensor(self.learner.correct([self.checks[i] for i in ranked.tolist()]))
        lost, won = ([0, *change.cumsum(0).tolist()] for change in (before & ~after, after & ~before))
        # Routing must win as much as it loses, yet its wins refund nothing: they may not be upstream.
        routed = max(count for count, loss in enumerate(lost) if loss <= min(allowed / 2, won[count]))
        kept = self.first_right.clone()
        kept[ranked[:routed]] &= after[:routed]
        spared = abstain[kept].sort(descending=True).values[allowed - lost[routed] :]
        return replace(
            heads,
            abstain_above=max([heads.abstain_above, *spared[:1].tolist()]),
            route_above=max([heads.route_above, *route[ranked[routed:]].tolist()]),
        )
