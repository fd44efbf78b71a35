"""The ids of a review sheet's rows, and what its random part says of all traffic."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.core.wording import counted
from strategies.texts import folded

RANDOM, CHOSEN = "review-random-", "review-chosen-"


class SheetKeys:
    """The keys of a log's queries in a sheet. A log may have no ids, and Excel would round a number."""

    def __init__(self) -> None:
        self._copies: Counter[str] = Counter()

    def of_next(self, sample: Sample) -> str:
        """Return the key of the log's next query: a hash of it, and which of its copies it is."""
        text = digest(sample.id, sample.question, sample.context, sample.logged)
        self._copies[text] += 1
        return f"{text}-{self._copies[text]}"


@dataclass
class Audit:
    """The random part of a sheet, as far as it has been filled in."""

    ids: set[str] = field(default_factory=set)
    verdicts: dict[str, bool] = field(default_factory=dict)
    """Whether the logged reply was right, by the row's id."""

    def add(self, sample: Sample, row: str) -> None:
        """Take in the query of a row, once it has the reviewer's feedback."""
        if sample.logged and (sample.judged or sample.rejected):
            self.verdicts[row] = folded(sample.logged) in map(folded, sample.answers)

    def findings(self) -> Iterator[str]:
        """Yield a sentence on the accuracy of all logged replies, if any of the rows tells of it."""
        if not self.verdicts:
            return
        from scipy.stats import binomtest  # It is slow to import.

        right, filled = sum(self.verdicts.values()), len(self.verdicts)
        low, high = binomtest(right, filled).proportion_ci(method="wilson")
        blank = len(self.ids) - filled
        yield (
            f"Of {counted(filled, 'logged reply', 'logged replies')} picked at random and reviewed, "
            f"{right / filled:.0%} are right. For all traffic, that is {low:.0%} to {high:.0%}"
            + (f", unless those left blank ({blank:,}) differ from the rest." if blank else ".")
        )
