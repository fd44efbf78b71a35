"""The candidates of a comparison on a log. The replayed queries choose, and the later ones test that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from sim.config.row_settings import LOGGED
from sim.data.pools import CALIBRATION, LATER
from sim.metrics.scorecard import MetricDefinition
from sim.results.decision.measured import Change, Measured
from sim.results.decision.rule import Candidate, Decision, decide
from sim.results.evidence.gaps import Gap
from sim.results.evidence.logged import AgainstLogged
from sim.results.evidence.outcomes import Outcomes, lacks_feedback, outcomes_on, replayed_outcomes
from sim.results.evidence.replies import Replies
from sim.results.evidence.statistics import Rows, completed_rows, update_seconds
from sim.results.run import Run

BY_HEART = 97
"""The accuracy on data.upstream from which a first version is taken to have memorised it."""
REPLAYED = MetricDefinition(
    key="replayed",
    title="replayed queries right",
    meaning="queries answered rightly before their own feedback came",
)
OLD = MetricDefinition(
    key=CALIBRATION,
    title="old queries right",
    meaning="accuracy on the calibration queries with a known answer",
)


@dataclass(frozen=True)
class Part:
    """A row's answers to the replayed or to the later queries of a log."""

    known: Outcomes
    """Those whose right answer is known."""
    replies: Replies | None
    """All of them, set beside the logged replies, if there are enough of those to weigh them by."""
    first_replies: Replies | None
    """The same of the first version."""

    def change(self, metric: MetricDefinition) -> Change:
        """Return the gain over not updating: on all queries if they can be weighed, or else on the known."""
        if self.replies and self.first_replies:
            return Change(metric, self.replies.lead_over(self.first_replies))
        return Change.of(metric, self.known)

    def lead_over(self, other: "Part") -> Gap:
        """Return the lead over another row, on the same queries as `change`."""
        if self.replies and other.replies:
            return self.replies.lead_over(other.replies)
        return self.known.lead_over(other.known)


@dataclass(frozen=True, kw_only=True, eq=False)
class OnLog(Measured):
    """What the runs of one strategy show on a log, query by query, against not updating."""

    held_out: Gap
    unjudged: Outcomes
    replayed: Part
    later: Part
    frozen: Run
    """A run that never updated."""
    first_logged: AgainstLogged | None
    """How that run fared against the logged replies."""

    @classmethod
    def of(cls, label: str, runs: Sequence[Run], frozen: Run) -> "OnLog":
        """Measure a row's completed runs."""
        first = AgainstLogged.of([frozen])
        logged = AgainstLogged.of(runs) if first else None
        replayed_known, later_known = replayed_outcomes(runs, frozen), outcomes_on(LATER, runs)
        if first and logged and logged.is_incumbent:
            replayed = Part(replayed_known, logged.earlier, first.earlier)
            later = Part(later_known, logged.later, first.later)
        else:
            replayed, later = Part(replayed_known, None, None), Part(later_known, None, None)
        chosen_by, tested_by = replayed.change(REPLAYED), later.change(frozen.scorecard.by_key[LATER])
        if first and logged and first.earlier_lead.high >= 0 and first.later_lead.high >= 0:
            logged = replace(logged, beats_their_equal=tested_by.gap.is_clear_gain)
        old = outcomes_on(CALIBRATION, runs, judged=True)
        return cls(
            label=label,
            runs=runs,
            gain=chosen_by.gap,
            has_learned=chosen_by.gain > 0,
            loss=replace(old.gap, points=-old.gap.points),
            held_out=tested_by.gap,
            logged=logged,
            tokens=runs[0].facts.updates.tokens,
            starts_over=runs[0].facts.starts_over,
            is_loss_inflated=_only_first_knows(old, runs[0]),
            is_bound=runs[0].facts.updates_once,
            is_on_log=True,
            lacks_feedback=lacks_feedback(frozen),
            learning=[change for change in (chosen_by, tested_by) if change.gap.queries],
            forgetting=Change.of(OLD, old) if old else None,
            unjudged=outcomes_on(frozen.scorecard.kept.key, runs, judged=False),
            replayed=replayed,
            later=later,
            frozen=frozen,
            first_logged=first,
        )

    @property
    def kept(self) -> float:
        """The percentage of the calibration queries, judged or not, that it still gets right."""
        old = outcomes_on(CALIBRATION, self.runs)
        return old.accuracy if old else 0.0

    @property
    def logged_gains(self) -> list[Gap]:
        """The logged replies' own gains over the first version, on the replayed and on the later queries."""
        assert self.first_logged
        parts = self.first_logged.earlier, self.first_logged.later
        return [part.logged.lead_over(part) if part else Gap() for part in parts]

    def lead_over(self, other: Candidate) -> Gap:
        assert isinstance(other, OnLog)
        return self.replayed.lead_over(other.replayed)


class Recommendation(Decision[OnLog]):
    """A decision on a log."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each strategy: its gains in points over not updating, their intervals, and its cost.

        If the log has replies, they are the row `logged`, and each row has its gain over them, with bounds.
        """
        rows = [
            _gains(row.label, row.gain, row.held_out)
            | {
                "old_queries_gain": -row.loss.points,
                "unjudged_changed": 100 - row.unjudged.accuracy,
                "update_seconds": update_seconds(row.runs),
            }
            | (_over_logged(row.logged.lead) if row.logged else {})
            for row in self.candidates
        ]
        if self.row.logged:
            rows.append(_gains(LOGGED, *self.row.logged_gains) | _over_logged(Gap(0.0, bounds=(0.0, 0.0))))
        table = pd.DataFrame(rows)
        table.insert(3, "old_queries_gain", table.pop("old_queries_gain"))
        return table


def decide_on_log(rows: Rows, budget: float) -> Recommendation | None:
    """Return the decision, or None unless the runs hold out a part of a log, and one row never updates."""
    finished = completed_rows(rows)
    frozen = next((runs[0] for runs in finished.values() if not runs[0].facts.learns), None)
    if frozen is None or LATER not in frozen.scorecard.by_key:
        return None
    candidates = [OnLog.of(label, runs, frozen) for label, runs in finished.items() if runs[0].facts.learns]
    return Recommendation(**vars(decide(candidates, budget))) if candidates else None


def _only_first_knows(old: Outcomes, run: Run) -> bool:
    """Tell whether the old queries are f_0's training data, whose memorised answers a new head must lack."""
    data, facts = run.config.get("data", {}), run.facts
    is_training_data = data.get("upstream") and not data.get("upstream_test") and not facts.cached_base_model
    is_new_head = facts.starts_over and not facts.updates.steps
    return bool(is_training_data and is_new_head and old.first_accuracy >= BY_HEART)


def _gains(label: str, earlier: Gap, later: Gap) -> dict[str, str | float]:
    return {
        "strategy": label,
        "earlier_gain": earlier.points,
        "earlier_gain_ci": earlier.margin,
        "later_gain": later.points,
        "later_gain_ci": later.margin,
    }


def _over_logged(lead: Gap) -> dict[str, str | float]:
    return {"over_logged": lead.points, "over_logged_low": lead.low, "over_logged_high": lead.high}
