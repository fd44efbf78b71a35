from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

import strategies
from strategies import Batch, Episode, Example, Kernel, Policy, Strategy
from strategies.policy import checked_prompt

if TYPE_CHECKING:
    from torch import Tensor

WIDE = (1.0, 2.0)
NARROW_WIDTH = 0.05
"""Only a near-copy of a question comes this close to it."""
JITTER = 1e-3
LEAST_THRESHOLD = 0.05
"""So that a head which has learned nothing does not spend the budget on noise."""


class Guarded(Strategy):
    """Learn within a budget: heads on f_0's features decide when to abstain, and when new weights answer."""

    name = "guarded"
    needs_calibration = True

    class Options(strategies.Options):
        budget: float = Field(3.0, ge=0, le=100)
        """The most points of accuracy that a version may lose on the calibration questions."""
        probe: Annotated[str, AfterValidator(checked_prompt)] | None = None
        """A second prompt whose features the heads read; its `{context}` is the sentence of f_0's answer."""
        buffer_size: int = Field(2048, ge=1, le=16384)
        """The latest queries with feedback that the heads are fitted to."""
        upstream_size: int = Field(200, ge=0, le=4096)
        """Upstream examples that join them."""
        calibration_size: int = Field(600, ge=1)
        """The most calibration questions that the thresholds are set on."""
        replay_size: int = Field(6, ge=0)
        """Answerable examples from those that are replayed in each epoch."""
        ridge: float = Field(0.3, gt=0)
        """How little the heads conclude about other queries from each one."""
        exact: bool = True
        """Also fit the heads exactly at the queries with feedback."""
        route_above: float = Field(0.3, gt=0)
        """The least score at which the new weights answer. A query that f_0 got wrong has 1."""

    options: Options

    def start(self) -> None:
        import torch

        options = self.options
        upstream = self.upstream[: options.upstream_size]
        drafts = self.learner.drafts([*self.checks, *upstream], options.probe)
        features, count = torch.stack([draft.features for draft in drafts]), len(self.checks)
        bumps = (WIDE, (options.ridge, NARROW_WIDTH)) if options.exact else (WIDE,)
        self.kernel = Kernel(features.mean(0), features.std(0, correction=0) + 1e-3, bumps)
        self.check_features = features[:count].clone()
        self.first_right = torch.tensor([draft.correct for draft in drafts[:count]])
        self.anchors = dict(zip(upstream, self.kernel.points(features[count:]), strict=True))
        self.heard: dict[Example, tuple[Tensor, bool]] = {}
        """Each query's point, and whether it needs the new weights."""
        self.fitted: Policy | None = None

    @property
    def checks(self) -> Sequence[Example]:
        return self.calibration[: self.options.calibration_size]

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        """The weights learn only answers that f_0 lacks. When to abstain is left to a head."""
        self.earlier = [row for row in (*self.anchors, *self.heard) if row.answers]
        feedback = [*episode.successes, *episode.errors]
        for row, draft in zip(feedback, self.learner.drafts(feedback, self.options.probe), strict=True):
            self.heard.pop(row, None)
            point = self.kernel.points(draft.features[None])[0]
            self.heard[row] = point, bool(row.answers) and not draft.correct
        lacking = [row for row in rows if row in self.heard and self.heard[row][1]]
        self.heard = dict(list(self.heard.items())[-self.options.buffer_size :])
        return lacking

    def replay(self, batch: Batch) -> Sequence[Example]:
        count = ceil(self.options.replay_size / batch.count)
        return self.rng.sample(self.earlier, min(count, len(self.earlier)))

    def after_update(self, episode: Episode) -> None:
        if self.heard:
            self.fitted = self.calibrated(self.heads())

    def policy(self) -> Policy | None:
        return self.fitted

    def heads(self) -> Policy:
        """Kernel ridge regression. If `exact`, the narrow bump stands in for the ridge."""
        import torch

        options = self.options
        known = {row: (point, False) for row, point in self.anchors.items()} | self.heard
        centres = torch.stack([point for point, _ in known.values()])
        targets = torch.tensor([[not row.answers, routed] for row, (_, routed) in known.items()])
        gram = self.kernel(centres, centres).double()
        gram.diagonal().add_(JITTER + options.ridge * (not options.exact))
        weights = torch.linalg.solve(gram, targets.double()).float().contiguous()
        return Policy(self.kernel, centres, weights, LEAST_THRESHOLD, options.route_above, options.probe)

    def calibrated(self, heads: Policy) -> Policy:
        """The lowest thresholds within the budget. Routing may take half of it, and abstaining the rest."""
        allowed = self.options.budget / 100 * len(self.checks) + 1e-9
        abstain, route = heads.scores(self.check_features)
        ranked = route.argsort(descending=True, stable=True)[: int((route > heads.route_above).sum())]
        right = self.first_right.clone()
        right[ranked] = right.new_tensor(self.learner.correct([self.checks[i] for i in ranked.tolist()]))
        lost = [0, *(self.first_right.int() - right.int())[ranked].cumsum(0).tolist()]
        routed = max(count for count, loss in enumerate(lost) if loss <= allowed / 2)
        right[ranked[routed:]] = self.first_right[ranked[routed:]]
        # Gains buy no abstentions: they may all be on questions that are not upstream.
        refusable = int(allowed - max(0, lost[routed]))
        spared = abstain[right].sort(descending=True).values[refusable:]
        return replace(
            heads,
            abstain_above=max([heads.abstain_above, *spared[:1].tolist()]),
            route_above=max([heads.route_above, *route[ranked[routed:]].tolist()]),
        )
