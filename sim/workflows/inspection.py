"""Reading a log by itself, without a task or a model."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from cluster.config import Section
from sim.config.data import DataConfig
from sim.config.layers import Overrides, merge, read_overrides
from sim.config.schema import StreamConfig
from sim.config.validation import checked_data, validate
from sim.core.samples import Sample
from sim.data.logs.columns import ColumnMap
from sim.data.logs.reader import Log
from sim.runtime.observer import ProgressReport
from sim.scorers.normalise import normalise_text
from strategies import Feedback

ROWS_BETWEEN_REPORTS = 20_000
MOST_LABELS = 20
"""The most labels of one input that a further one is compared with."""


class LogSettings(Section):
    """The sections of a config that say how a log is read."""

    data: DataConfig = DataConfig()
    stream: StreamConfig = StreamConfig()


def open_log(path: str | Path, overrides: Overrides) -> Log:
    """Return the log at `path`. Of `overrides`, it takes the sections `data` and `stream`."""
    given = {
        name: tree
        for name, tree in read_overrides(overrides).items()
        if name not in ("model", "task", "scorer")
    }
    checked_data(given.get("data", {}))
    settings = validate(LogSettings, merge(given, {"stream": {"log": str(path)}}))
    return Log(str(Path(path).expanduser()), settings.data, settings.stream.feedback)


@dataclass
class Inspection:
    """What a log holds, and what is amiss in it. Lists are of places."""

    layouts: Counter[ColumnMap] = field(default_factory=Counter)
    feedback: Counter[str] = field(default_factory=Counter)
    ignored_columns: list[str] = field(default_factory=list)
    period: tuple[float, float] | None = None
    out_of_order: int = 0
    late: int = 0
    """How many queries have feedback with a time of its own."""
    comments: int = 0
    first: Sample | None = None
    repeated_inputs: list[str] = field(default_factory=list)
    repeated_ids: list[str] = field(default_factory=list)
    conflicts: list[tuple[str, str, str]] = field(default_factory=list)
    """For each input with labels that contradict each other: the input, and both places."""
    errors: list[str] = field(default_factory=list)
    """The messages of the rows that would stop a run."""


def inspect_log(log: Log, progress: ProgressReport) -> Inspection:
    """Read a log to its end, past any bad row."""
    found = Inspection()
    inputs = set[int]()
    ids = set[int]()
    labels = _Labels()
    entries = log.entries(lambda error: found.errors.append(str(error)))
    for number, (place, entry) in enumerate(entries, 1):
        if number % ROWS_BETWEEN_REPORTS == 0:
            progress("Reading the log's rows", number, 0)
        sample = entry.sample
        found.layouts[entry.columns] += 1
        found.feedback[_kind_of(entry.feedback)] += 1
        found.first = found.first or sample
        found.comments += sample.comment is not None
        found.late += sample.feedback_time is not None
        if sample.time is not None:
            first, last = found.period or (sample.time, sample.time)
            found.out_of_order += sample.time < last
            found.period = min(first, sample.time), max(last, sample.time)
        key = hash(sample.input_key)
        if key in inputs:
            found.repeated_inputs.append(place)
        if sample.id and hash(sample.id) in ids:
            found.repeated_ids.append(place)
        inputs.add(key)
        ids.add(hash(sample.id))
        if entry.has_feedback and (other := labels.first_conflict(key, place, sample)):
            found.conflicts.append((sample.question, other, place))
    used = {name.partition(".")[0] for layout in found.layouts for name in layout.columns.values()}
    found.ignored_columns = [name for name in log.names if name and name.partition(".")[0] not in used]
    return found


def _kind_of(feedback: Feedback) -> str:
    if feedback.answers is None:
        return "none" if feedback.rejected is None else "thumbs-down"
    if feedback.rejected is not None:
        return "correction"
    return "thumbs-up" if feedback.correct and feedback.reply and not feedback.is_cut else "right answer"


@dataclass(frozen=True, slots=True)
class _Label:
    place: str = field(compare=False)
    right: tuple[str, ...] | None
    wrong: str | None

    @classmethod
    def of(cls, place: str, answers: tuple[str, ...] | None, rejected: str | None) -> "_Label":
        right = None if answers is None else tuple(map(normalise_text, answers))
        wrong = rejected and normalise_text(rejected)
        return cls(place, right, None if wrong in (right or ()) else wrong)

    def contradicts(self, other: "_Label") -> bool:
        if self.wrong in (other.right or ()) or other.wrong in (self.right or ()):
            return True
        if self.right is None or other.right is None:
            return False
        return self.right != other.right and set(self.right).isdisjoint(other.right)


class _Labels:
    """The labels of each input so far. Most inputs come once, so only a second label has them normalised."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[str, tuple[str, ...] | None, str | None]] = {}
        self._compared: dict[int, list[_Label]] = {}
        self._conflicting: set[int] = set()

    def first_conflict(self, key: int, place: str, sample: Sample) -> str | None:
        """Take in a label. If it is the first to contradict another of its input, return that one's place."""
        written = place, sample.answers if sample.judged else None, sample.rejected
        if key not in self._first:
            self._first[key] = written
            return None
        if key in self._conflicting:
            return None
        if key not in self._compared:
            self._compared[key] = [_Label.of(*self._first[key])]
        label, earlier = _Label.of(*written), self._compared[key]
        for other in earlier:
            if other.contradicts(label):
                self._conflicting.add(key)
                return other.place
        if label not in earlier and len(earlier) < MOST_LABELS:
            earlier.append(label)
        return None
