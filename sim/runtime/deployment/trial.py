"""A version on trial beside the live one, and the sequential test that promotes or rejects it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log

from sim.config.schema import GateConfig
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.runtime.deployment.corrections import sample_of
from sim.runtime.deployment.marks import Marks
from sim.runtime.deployment.schedule import Pending
from strategies import Query

FALSE_ALARMS = 0.05
"""The chance, however often the test is read, that it calls a version worse, or better, which is not."""


def goes_to_canary(query: Query, version: int, share: float) -> bool:
    """Tell whether this version answers a query. Each draws its own share, and a repeat goes the same way."""
    return int(digest(version, query.question, query.context), 16) < share * 16**16


def log_evidence(hits: int, misses: int, chance: float) -> float:
    """Return the log of the evidence that hits are likelier than `chance`.

    It is the likelihood ratio, averaged over all higher chances. If hits are no likelier, Ville's inequality
    says that it ever reaches 1/α with a probability of at most α.
    """
    from scipy.special import betaincc, betaln  # A deployment without trials need not wait for it.

    above = betaincc(hits + 1, misses + 1, chance)
    if above == 0:
        return float("-inf")
    mixture = betaln(hits + 1, misses + 1) + log(above) - log(1 - chance)
    return float(mixture - hits * log(chance) - misses * log(1 - chance))


@dataclass(frozen=True)
class Verdict:
    """How a trial has ended."""

    is_promoted: bool
    reason: str


@dataclass
class Trial:
    """The evidence so far on a version that has passed the gate, and is not live yet."""

    version: int
    first_reply: int
    """The id of the first reply since the trial began. Feedback on earlier ones is no evidence."""
    share: float
    """The share of the queries that it answers. In the shadow, that is 0."""
    against: int = 0
    """The errors reported of a canary or, in the shadow, the queries on which only it is wrong."""
    in_favour: int = 0
    """The same for the live version."""
    counted: list[str] = field(default_factory=list)
    """The hashes of those queries. Each counts once, since its repeats are not independent."""

    def observe(self, arrived: Sequence[Pending], candidate: Marks) -> None:
        """Count an episode's feedback."""
        entries = [entry for entry in arrived if entry.feedback.id >= self.first_reply]
        if self.share:
            for feedback in (entry.feedback for entry in entries):
                if feedback.query and feedback.verdict is False:
                    self._count(feedback.query, is_against=feedback.version == self.version)
            return
        live: dict[Sample, bool] = {}
        for entry in entries:
            if (sample := sample_of(entry)) and entry.feedback.verdict is not None:
                live[sample] = entry.feedback.verdict
        for sample, is_right in zip(live, candidate.right(list(live)), strict=True):
            if is_right != live[sample]:
                self._count(sample.query, is_against=not is_right)

    def verdict(self, rules: GateConfig, served: int, is_last_episode: bool) -> Verdict | None:
        """Return how it ends once `served` queries have been answered in all, or None if it goes on."""
        chance, enough = self.share or 0.5, -log(FALSE_ALARMS)
        if log_evidence(self.against, self.in_favour, chance) >= enough:
            return Verdict(False, f"its trial showed it to be worse: {self}")
        # The shadow cannot show that: if only errors are reported, it sees no answer that a version breaks.
        if self.share and log_evidence(self.in_favour, self.against, 1 - chance) >= enough:
            return Verdict(True, f"its trial showed it to be better: {self}")
        queries = served - self.first_reply
        if is_last_episode or queries >= rules.trial_queries:
            return Verdict(
                True, f"{counted(queries, 'query', 'queries')} did not show it to be worse: {self}"
            )
        return None

    def __str__(self) -> str:
        if self.share:
            errors = counted(self.against + self.in_favour, "reported error")
            return f"with {100 * self.share:g}% of the queries, it made {self.against:,} of {errors}"
        return f"it alone was right on {self.in_favour:,} and wrong on {self.against:,} of the judged queries"

    def _count(self, query: Query, is_against: bool) -> None:
        key = digest(query.question, query.context)
        if key not in self.counted:
            self.counted.append(key)
            self.against += is_against
            self.in_favour += not is_against
