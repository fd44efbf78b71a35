"""The row `logged`: the log's own replies, which any advice to update has to beat."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from sim.config.row_settings import LOGGED
from sim.data.pools import CALIBRATION, LATER
from sim.data.shortcomings import ENOUGH_OF_A_KIND, FEWEST_ANSWERS
from sim.results.evidence.gaps import Gap, is_shown
from sim.results.evidence.outcomes import lacks_feedback
from sim.results.evidence.replies import RIGHT, WRONG, Case, Replies
from sim.results.run import Run

SAME_MODEL = 0.9
"""The share of the logged replies that a first version must repeat, to be taken for what wrote them."""
LEAST_RIGHT = 10
"""With fewer old queries that are known to have been right, a log cannot show forgetting."""


@dataclass(frozen=True)
class AgainstLogged:
    """How the runs of one row fared against the logged replies."""

    earlier: Replies | None
    """The replayed queries, each answered before its own feedback came."""
    later: Replies | None
    """The held-out queries, answered by the last version."""
    is_incumbent: bool
    """Whether most feedback is about a logged reply. If not, the few replies can only rule an update out."""
    is_own_log: bool = False
    """Whether the first version gives the logged replies, so that a gain over them is the update's."""
    tests_old_skills: bool = False
    """Whether enough old queries that the first version got right were asked again."""
    lacks_feedback: bool = False
    """Whether there was so little to learn from, or to test on, that only harm can be shown."""
    beats_their_equal: bool = False
    """Whether it clearly beats a first version that cannot be told from what wrote the log."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "AgainstLogged | None":
        """Return None if the completed `runs` have no logged replies."""
        if not all(map(records_replies, runs)):
            return None
        earlier, later = Replies.of([run.queries for run in runs]), Replies.of([run.later for run in runs])
        if not (earlier or later):
            return None
        run = runs[0]
        return cls(
            earlier=earlier,
            later=later,
            is_incumbent=_is_mostly_about_replies(run.later if later else run.queries),
            is_own_log=_repeats_the_log_at_first(run),
            tests_old_skills=_old_queries_right(run) >= LEAST_RIGHT,
            lacks_feedback=lacks_feedback(run),
        )

    @property
    def replies(self) -> Replies:
        """The queries that the verdict rests on: the held-out ones, if they have logged replies."""
        replies = self.later or self.earlier
        assert replies
        return replies

    @cached_property
    def earlier_lead(self) -> Gap:
        return self.earlier.lead_over(self.earlier.logged) if self.earlier else Gap()

    @cached_property
    def later_lead(self) -> Gap:
        return self.later.lead_over(self.later.logged) if self.later else Gap()

    @property
    def lead(self) -> Gap:
        """The lead over the logged replies on `replies`."""
        return self.later_lead if self.later else self.earlier_lead

    @property
    def is_worse(self) -> bool:
        """Whether the row is clearly worse than the logged replies."""
        return self.lead.high < 0

    @property
    def is_better(self) -> bool:
        """Whether the row is shown to be better than the logged replies, and not merely allowed by them."""
        return self.allows_update and is_shown(self.earlier_lead, self.later_lead)

    @property
    def is_certain(self) -> bool:
        """Whether the held-out queries show a gain even if every change that nobody checked is a loss."""
        return self.later_lead.is_clear_gain and self.later_lead.floor > 0

    @property
    def hides_losses(self) -> bool:
        """Whether its lead may only come from a log that leaves out the replies that nobody complained of."""
        right, wrong = self.replies.count(*RIGHT), self.replies.count(*WRONG)
        if len(self.replies) - wrong < min(ENOUGH_OF_A_KIND, wrong):
            # Any model beats errors alone. If its first version made them, old skills show what it breaks.
            return not (self.is_own_log and self.tests_old_skills)
        if self.replies.record or not (self.replies.are_all_judged and self.lead.points > 0):
            return False
        # The lead must also hold if half of all replies are right.
        return self.fixed / wrong <= self.replies.count(Case.BROKE) / right

    @property
    def fixed(self) -> float:
        """How many wrong replies it is estimated to fix, if all of the replies were judged."""
        return self.lead.points / 100 * len(self.replies) + self.replies.count(Case.BROKE)

    @property
    def is_ruled_out(self) -> bool:
        """Whether there is evidence against replacing the logged replies, not merely too little for it."""
        if self.lacks_feedback:
            return self.is_worse
        stays_behind = self.earlier_lead.high < 0 and self._is_behind
        return not self.allows_update and (self.lead.is_small or stays_behind)

    @property
    def allows_update(self) -> bool:
        """Whether the logged replies leave the row free to be advised."""
        if not self.is_incumbent:
            has_enough = self.replies.count(*RIGHT, *WRONG) >= FEWEST_ANSWERS
            return not (self.is_worse or (has_enough and self._is_behind))
        if self.hides_losses:
            return False
        if not self.later:
            # The replayed queries met versions that had yet to learn, so it is enough not to fall behind.
            return self.earlier_lead.points >= 0
        if self.beats_their_equal and self.earlier_lead.points > 0 and self.later_lead.points > 0:
            return True  # A model that was trained again differs at random, which only widens the bounds.
        return is_shown(self.earlier_lead, self.later_lead)

    @property
    def _is_behind(self) -> bool:
        """Whether the estimate is a loss, even with all that the feedback cannot tell in the row's favour."""
        return self.lead.points + self.lead.unknown < 0


def _is_mostly_about_replies(queries: pd.DataFrame) -> bool:
    """Tell whether at least half of the queries with feedback have a logged reply."""
    rows = queries.reindex(columns=["correct", "logged", "logged_correct"])
    without_reply = rows["correct"].notna() & rows["logged"].isna()
    return bool(rows["logged_correct"].notna().sum() >= without_reply.sum())


def _repeats_the_log_at_first(run: Run) -> bool:
    rows = run.queries.reindex(columns=["version", "repeats_logged"]).dropna()
    repeats = rows["repeats_logged"][rows["version"] == 0].astype(float)
    return bool(len(repeats) >= ENOUGH_OF_A_KIND and repeats.mean() >= SAME_MODEL)


def _old_queries_right(run: Run) -> int:
    """Return how many old queries with a known answer the first version got right."""
    rows = run.held_out.reindex(columns=["set", "agreement", "initial_correct"])
    is_old = rows["set"].isin([run.scorecard.kept.key, CALIBRATION]) & rows["agreement"].ne(True)
    return int((is_old & rows["initial_correct"].eq(True)).sum())


def records_replies(run: Run) -> bool:
    """Tell whether a run saved its log's replies, if there were any. Those of earlier releases did not."""
    return run.facts.logged_replies is not None


def with_logged(table: pd.DataFrame, runs: Iterable[Run]) -> pd.DataFrame:
    """Add the row `logged` to a comparison's table, with those metrics that the log's replies have."""
    run = next((run for run in runs if run.completed and ("logged" in run.queries or len(run.later))), None)
    if run is None:
        return table
    later = run.later.reindex(columns=["id", "kind", "logged_correct"])
    tests = run.held_out.reindex(columns=["set", "id"])
    # The same queries as the other rows' figure, which `eval.size` may cap.
    is_tested = later["kind"].ne("unjudged") & later["id"].isin(tests["id"][tests["set"] == LATER])
    verdicts = {"csr": run.queries.reindex(columns=["logged_correct"]), LATER: later[is_tested]}
    figures = {
        key: 100 * rows["logged_correct"].astype(float).mean()
        for key, rows in verdicts.items()
        if key in table
    }
    row = {"strategy": LOGGED, "status": "completed", "seeds": 1, "error": ""} | figures
    return pd.concat([table, pd.DataFrame([row])], ignore_index=True)
