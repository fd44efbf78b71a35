"""The one rule by which a log, test sets and a sweep decide. docs/reports.md states it in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, TypeVar

from sim.data.shortcomings import ENOUGH_ANSWERS
from sim.results.evidence.gaps import WORTHWHILE, Gap, estimate, is_shown
from sim.results.evidence.logged import AgainstLogged
from sim.results.run import Run

TRAINING_PASSES = 3
WIDEST_UNPAIRED_TIE = 2
"""The most points that count as a tie, if a lead's error comes from totals and so overstates the noise."""


class Verdict(StrEnum):
    """The answer to whether to update."""

    UPDATE = "update"
    DO_NOT_UPDATE = "do not update"
    TOO_LITTLE_FEEDBACK = "too little feedback"
    CANNOT_TELL = "cannot tell"
    NOTHING_UPDATED = "nothing updated"


class Standing(StrEnum):
    """Where a candidate stands before it meets its rivals, from best to worst."""

    LEARNED = "learned"
    OVER_BUDGET = "over budget"
    NOTHING = "learned nothing"


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """A way to update, and the figures that the rule goes by."""

    label: str
    gain: Gap
    """What it learned, on the queries that it is chosen by."""
    has_learned: bool
    """Whether that gain is enough for it to be chosen."""
    loss: Gap
    """What it forgot, in the budget's unit. It is NaN if no old query can show that."""
    held_out: Gap | None = None
    """Its gain on queries that have no part in the choice, if any were kept apart."""
    logged: AgainstLogged | None = None
    """How it fared against the log's own replies, if there are any."""
    runs: Sequence[Run] = ()
    """Its completed runs, one for each seed."""
    gain_by_seed: Mapping[int, float] = field(default_factory=dict)
    sampling_error: float = 0.0
    """The standard error of its final score from the choice of queries, if leads are not paired by query."""
    tokens: int = 0
    """The tokens that it trained on. Seconds would make the choice differ from one run to the next."""
    has_updated: bool = True
    starts_over: bool = False
    """Whether each of its versions is fitted anew, so that its forgetting does not build up."""
    is_loss_inflated: bool = False
    """Whether `loss` is on queries that only the first version knows by heart, and so tests no budget."""
    is_bound: bool = False
    """Whether it gets the whole stream at once, which is no way to keep a model up to date."""
    is_testable: bool = True
    """Whether its tests can show both what it learned and what it forgot."""
    is_on_log: bool = False
    lacks_feedback: bool = False
    """Whether its log gave so little to learn from, or to test on, that only harm can be shown."""
    is_biased: bool = False
    """Whether `gain` is only on the replies that users chose to judge, and so cannot speak against it."""

    @property
    def lost(self) -> float:
        """The loss, rounded so that losing exactly the budget keeps it."""
        return round(self.loss.points, 6)

    @property
    def added_tokens(self) -> float:
        """The mean number of tokens that it added to the prompt of a served query."""
        added = [run.queries.reindex(columns=["added_tokens"]).fillna(0).to_numpy() for run in self.runs[:1]]
        return float(added[0].mean()) if added and added[0].size else 0.0

    @property
    def cost(self) -> float:
        """Its work beyond not updating, in tokens read. Training on one takes as much as reading three."""
        served = len(self.runs[0].queries) if self.runs else 0
        return TRAINING_PASSES * self.tokens + self.added_tokens * served

    @property
    def has_guessing_judge(self) -> bool:
        """Whether its figures are from a judge that agrees with the log's users no better than chance."""
        judge = self.runs[0].facts.judge if self.runs else None
        return judge is not None and judge.is_no_better_than_chance

    @property
    def kept(self) -> float:
        """How much of the old answers it keeps, in any unit that its rivals share."""
        return 0.0 if math.isnan(self.lost) else -self.lost

    @property
    def loses_to_logged(self) -> bool:
        """Whether the log has replies, and it is not shown to be good enough to replace them."""
        return self.logged is not None and not self.logged.allows_update

    @property
    def is_confirmed(self) -> bool:
        """Whether the held-out queries bear its gain out, if there are any."""
        return self.held_out is None or is_shown(self.gain, self.held_out)

    def overshoot(self, budget: float) -> float:
        """Return how much more than the budget it lost, or 0."""
        return self.lost - budget if self.lost > budget and not self.is_loss_inflated else 0.0

    def standing(self, budget: float) -> Standing:
        if not self.has_learned:
            return Standing.NOTHING
        return Standing.OVER_BUDGET if self.overshoot(budget) else Standing.LEARNED

    def lead_over(self, other: "Candidate") -> Gap:
        """Return its lead in `gain`, seed by seed. Without seeds in common, that has no interval."""
        seeds = [seed for seed in self.gain_by_seed if seed in other.gain_by_seed]
        if not seeds:
            return Gap(self.gain.points - other.gain.points)
        leads = [self.gain_by_seed[seed] - other.gain_by_seed[seed] for seed in seeds]
        return estimate(leads, math.hypot(self.sampling_error, other.sampling_error))


Row = TypeVar("Row", bound=Candidate, covariant=True)


@dataclass(frozen=True)
class Decision(Generic[Row]):
    """Whether to update, and with what."""

    verdict: Verdict
    row: Row
    """The candidate that is advised or, if none is, the one that came nearest."""
    candidates: Sequence[Row]
    budget: float

    @property
    def strategy(self) -> str | None:
        """The name of the row to update with, or None if no update is advised."""
        return self.row.label if self.verdict is Verdict.UPDATE else None

    @property
    def rivals(self) -> list[Row]:
        """The other candidates that took part in the choice."""
        return [row for row in _contenders(self.candidates) if row is not self.row]


def decide(candidates: Sequence[Row], budget: float) -> Decision[Row]:
    """Choose the candidate that learned most within a budget of forgetting, and test that choice.

    Args:
        candidates: At least one, all measured on the same queries.
        budget: The most that one may forget, in the unit of its `loss`.

    >>> bold = Candidate(label="finetune", gain=Gap(40), has_learned=True, loss=Gap(20))
    >>> calm = Candidate(label="er", gain=Gap(30), has_learned=True, loss=Gap(2))
    >>> decide([bold, calm], budget=3).strategy
    'er'
    """
    contenders = _contenders(candidates)
    if not contenders:
        return Decision(Verdict.NOTHING_UPDATED, candidates[0], candidates, budget)

    if contenders[0].has_guessing_judge:
        return Decision(Verdict.CANNOT_TELL, contenders[0], candidates, budget)

    if eligible := [row for row in contenders if is_eligible(row, budget)]:
        chosen = _choose(eligible)
        if chosen.is_testable and chosen.is_confirmed and not chosen.loses_to_logged:
            return Decision(Verdict.UPDATE, chosen, candidates, budget)
        contenders = [chosen]  # A test that picked another would no longer be a test.

    undecided = [row for row in contenders if not _is_ruled_out(row, budget)]
    row = min(undecided or contenders, key=lambda row: rank(row, budget))
    if not undecided:
        return Decision(Verdict.DO_NOT_UPDATE, row, candidates, budget)
    verdict = Verdict.TOO_LITTLE_FEEDBACK if row.is_on_log and row.is_testable else Verdict.CANNOT_TELL
    return Decision(verdict, row, candidates, budget)


def rank(row: Candidate, budget: float) -> tuple[float, ...]:
    """Return a key that sorts candidates from best to worst, by their means alone."""
    return list(Standing).index(row.standing(budget)), row.overshoot(budget), -row.gain.points, -row.kept


def is_eligible(row: Candidate, budget: float) -> bool:
    """Tell whether a candidate may be chosen."""
    # The logged replies are compared on the held-out queries, if there are any, which must not choose.
    is_beaten = row.loses_to_logged and row.held_out is None
    return row.standing(budget) is Standing.LEARNED and not is_beaten


def _contenders(candidates: Sequence[Row]) -> list[Row]:
    updating = [row for row in candidates if row.has_updated]
    return [row for row in updating if not row.is_bound] or updating


def _choose(eligible: Sequence[Row]) -> Row:
    """Of the rows within a standard error of the best, take that which keeps most, and then costs least.

    The best row whose forgetting does not build up comes before those, and gives way only to a clear lead.
    """
    best = max(eligible, key=lambda row: row.gain.points)

    def is_near(row: Candidate) -> bool:
        lead = best.lead_over(row)
        noise = lead.margin if row.starts_over and not best.starts_over else lead.error
        tolerance = noise if lead.has_interval else 0
        return lead.points <= (min(tolerance, WIDEST_UNPAIRED_TIE) if best.sampling_error else tolerance)

    near = list(filter(is_near, eligible))
    if starting_over := [row for row in near if row.starts_over]:
        return max(starting_over, key=lambda row: row.gain.points)
    # A full tie goes to the first in the list. Going by the gain there would only reward luck.
    return max(near, key=lambda row: (row.kept, -row.cost))


def _is_ruled_out(row: Candidate, budget: float) -> bool:
    """Tell whether there is evidence against a candidate, and not merely too little for it."""
    if row.logged and row.logged.is_ruled_out:
        return True
    has_few_old_queries = 0 < row.loss.queries < ENOUGH_ANSWERS
    if row.overshoot(budget) and (not has_few_old_queries or row.loss.low > budget):
        return True
    if row.is_biased or not row.is_testable:
        return False
    held_out = row.held_out or Gap()
    if row.lacks_feedback:
        return row.gain.high < 0 or held_out.high < 0
    if not row.gain.has_interval:
        return not row.has_learned
    # A log's replayed queries met versions that had yet to learn, so the last may gain more than they show.
    may_gain_late = row.gain.points > 0 and held_out.points >= WORTHWHILE
    return held_out.is_small or (row.gain.is_small and not may_gain_late)
