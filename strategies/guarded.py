"""f_t(x) = the abstention if a(x) > τ_a, else the new answer if r(x) > τ_r, else f_0(x).

Where answers are labels, a, r and the new answer come from linear discriminants on f_0's features of x.
Elsewhere, a and r are kernel ridge regressions on those, and new weights give the new answer. The thresholds
τ_a and τ_r are the lowest at which calibration questions show that the loss of old skills is within `budget`.
This method is this project's own, and has no paper.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

import strategies
from strategies import Episode, Example, Kernel, Policy, Strategy
from strategies.budget import Budget, Calibration
from strategies.calibration import Origin, checks_of
from strategies.discriminant import Discriminant, LabelPolicy
from strategies.encodings import ABSTENTION
from strategies.policy import checked_prompt
from strategies.texts import label_key

if TYPE_CHECKING:
    from torch import Tensor

WIDE, NARROW = 2.0, 0.05
"""The kernel's widths. Only a near-copy of a question comes within the second."""
JITTER = 1e-3
LEAST_THRESHOLD = 0.05
"""The lowest threshold for abstaining, so that a head that learned nothing spends no budget on noise."""


class Guarded(Strategy):
    """Guarded learning: keep the deployed model, and learn within a budget when to decline or overrule it."""

    name = "guarded"
    title = "guarded learning"
    asks_base_model = True
    needs_calibration = True
    stores_answers = False

    class Options(strategies.Options):
        budget: float = Field(3.0, ge=0, le=100)
        """The points of old skills that a version may lose."""
        margin: float | None = Field(1.3, ge=0)
        """How sure that is, in standard errors: 1.3 is 90%. With null, it holds for calibration alone."""
        closed_form: bool = True
        """Where answers are labels, fit linear discriminants, and train no weights."""
        shrinkage: float = Field(0.75, gt=0)
        """What the discriminants add to each variance, as a share of the mean one."""
        probe: Annotated[str, AfterValidator(checked_prompt)] | None = None
        """A second prompt whose features the heads read; its `{context}` is the draft answer's sentence."""
        buffer_size: int = Field(2048, ge=1, le=8192)
        """The latest queries with feedback that the heads are fitted to; at most 8,192."""
        calibration_size: int = Field(1000, ge=1)
        """The most calibration questions that the thresholds are set on."""
        ridge: float = Field(0.3, gt=0)
        """How little the heads conclude about other queries from each one."""
        exact: bool = True
        """Also fit the heads exactly at the queries with feedback."""
        route_above: float = Field(0.15, gt=0)
        """How much likelier than the deployed ones the new weights must be to be right, to answer."""

    options: Options
    discriminant: Discriminant | None = None

    @classmethod
    def needs_ranks(cls, options: Options, has_labels: bool) -> bool:
        return not (options.closed_form and has_labels)

    @classmethod
    def calibration_warnings(cls, options: Options, origins: Sequence[Origin]) -> list[str]:
        shortfall = Budget(options.budget, options.margin, origins[: options.calibration_size]).shortfall()
        return [shortfall] if shortfall else []

    def start(self) -> None:
        self.draft_checks()
        features = self.check_features
        self.kernel = Kernel(features.mean(0), features.std(0, correction=0) + 1e-3, (WIDE, NARROW))
        self.heard: dict[Example, tuple[Tensor, bool, int]] = {}
        """For each query with feedback: its point on the unit sphere; whether f_0 answers it wrongly; and 1,
        0 or -1 as the new weights did better than f_0, as well or worse, before they trained on it."""
        self.fitted: Policy | LabelPolicy | None = None
        if not self.needs_ranks(self.options, self.learner.has_labels):
            self.discriminant = Discriminant.empty(features.shape[1])
            self.add_labelled(self.upstream)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        # The state is from a run with another `calibration_size`, or from one that drafted other questions.
        if state.get("check_count") != len(self.checks):
            self.draft_checks()

    def draft_checks(self) -> None:
        """Have f_0 answer the calibration questions, and keep what setting the thresholds needs of that."""
        import torch

        drafts = self.learner.drafts(self.checks, self.options.probe)
        self.check_count = len(drafts)
        self.check_features = torch.stack([draft.features for draft in drafts])
        self.first_right = torch.tensor([draft.correct for draft in drafts])
        self.first_answers = [draft.text for draft in drafts]

    @property
    def checks(self) -> list[Example]:
        """The calibration examples that the thresholds are set on."""
        return [row for row, _ in checks_of(self.calibration)[: self.options.calibration_size]]

    @property
    def origins(self) -> list[Origin]:
        """Where each of those comes from."""
        return [origin for _, origin in checks_of(self.calibration)[: self.options.calibration_size]]

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        """Record the feedback, and keep only the rows whose answer f_0 lacks.

        Abstaining is left to a head.
        """
        latest = {row.key: row for row in [*episode.successes, *episode.errors]}
        if self.discriminant:
            self.add_labelled(list(latest.values()))
            return []
        again = {row: self.heard[row] for row in latest.values() if row in self.heard}
        # A query that returns is among the latest again, and its new label replaces the old.
        self.heard = {row: known for row, known in self.heard.items() if row.key not in latest}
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
        if self.discriminant and len(self.discriminant.labels) > 1:
            self.fitted = self.label_policy(self.discriminant)
        elif self.heard:
            self.fitted = self.calibrated(self.heads())

    def policy(self) -> Policy | LabelPolicy | None:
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
        """Return `heads` with the lowest thresholds within the budget."""
        checks = self.checks

        def right_if_routed(numbers: list[int]) -> list[bool]:
            return self.learner.correct([checks[number] for number in numbers])

        budget = Budget(self.options.budget, self.options.margin, self.origins)
        # The wins refund nothing, since they may be on the new kinds of question that the weights trained on.
        found = Calibration(checks, *heads.scores(self.check_features), self.first_right, right_if_routed)
        return found.applied(heads, budget, refunds=False)

    def add_labelled(self, rows: Sequence[Example]) -> None:
        """Add rows to the discriminants' sums."""
        import torch

        if rows and self.discriminant:
            points = self.kernel.points(torch.stack([draft.features for draft in self.learner.drafts(rows)]))
            labels = [row.answers[0] if row.answers else ABSTENTION for row in rows]
            self.discriminant = self.discriminant.adding(points, labels)

    def label_policy(self, discriminant: Discriminant) -> LabelPolicy:
        """Fit the discriminants, and return them with the lowest thresholds within the budget."""
        policy = LabelPolicy(self.kernel, discriminant.labels, *discriminant.fit(self.options.shrinkage))
        abstain, route, labels = policy.choose(self.check_features, self.first_answers)
        checks = self.checks

        def right_if_routed(numbers: list[int]) -> list[bool]:
            return self.learner.are_right([labels[n] for n in numbers], [checks[n] for n in numbers])

        # Gains on new labels must not pay for losses on the old ones, nor water them down.
        old_labels = set(
            map(label_key, set(self.first_answers).union(*(row.answers for row in self.upstream)))
        )
        origins = [
            replace(origin, is_upstream=False)
            if row.answers and old_labels.isdisjoint(map(label_key, row.answers))
            else origin
            for row, origin in zip(checks, self.origins, strict=True)
        ]
        found = Calibration(checks, abstain, route, self.first_right, right_if_routed)
        return found.applied(policy, Budget(self.options.budget, self.options.margin, origins), refunds=True)
