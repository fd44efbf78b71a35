"""The `evolvesim inspect` command."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby

from sim.commands.terminal import Terminal
from sim.core.errors import InputError
from sim.core.wording import counted
from sim.data.logs.reader import Log
from sim.workflows.inspection import Inspection, inspect_log, open_log

SHOWN = 10
MEANINGS = {
    "right answer": "a right answer",
    "correction": "a correction of the logged reply",
    "thumbs-up": "a thumbs-up: the logged reply is right",
    "thumbs-down": "a thumbs-down: it is wrong, and the right one is unknown",
    "none": "no feedback",
}


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Print how a log is read. Rows that would stop a run are an error, after all the rest."""
    log = open_log(arguments.log, arguments.settings)
    with terminal.showing_progress():
        found = inspect_log(log, terminal.progress)
    if found.layouts:
        for line in (*_contents(log, found), *_feedback(found), *log.findings, *_repeats(found)):
            terminal.note(line)
    terminal.note(f"Skipped: {sum(map(len, log.skipped.values())) or 'nothing'}")
    for reason, places in log.skipped.items():
        terminal.note(f"  Because {reason}: {_listed(places)}")
    for hint in (*log.notes, *_hints(found)):
        terminal.warn(hint)
    errors = found.errors
    if errors:
        more = [f"And {len(errors) - SHOWN:,} more."] if len(errors) > SHOWN else []
        raise InputError(
            "\n".join([f"{counted(len(errors), 'row')} cannot be read.", *errors[:SHOWN], *more])
        )
    if not found.layouts:
        raise InputError(f"{log.path} holds no records.")
    return 0


def _contents(log: Log, found: Inspection) -> Iterator[str]:
    queries = counted(found.layouts.total(), "query", "queries")
    yield f"{log.path}: {queries} in {counted(len(log.files), 'file')}"
    titles: Counter[str] = Counter()
    for layout, count in found.layouts.items():
        titles[layout.title] += count
    yield "Layout: " + ", ".join(
        f"{title} ({count:,})" if len(titles) > 1 else title for title, count in titles.items()
    )
    columns = dict.fromkeys(pair for layout in found.layouts for pair in layout.columns.items())
    yield "Columns: " + ", ".join(f"{field} from '{name}'" for field, name in columns)
    if found.ignored_columns:
        yield f"Other columns: {', '.join(found.ignored_columns):.500}"
    if found.period:
        first, last = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time) for time in found.period)
        moved = (
            f"; {counted(found.out_of_order, 'row')} out of order will be sorted"
            if found.out_of_order
            else ""
        )
        yield f"Period: {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC{moved}"
    else:
        yield "Period: unknown, so the rows stay in the order of the file"
    if found.first:
        yield f"First query: {found.first.question!r:.100}"


def _feedback(found: Inspection) -> Iterator[str]:
    yield "Feedback:"
    for kind, meaning in MEANINGS.items():
        yield f"  {found.feedback[kind]:>9,} {found.feedback[kind] / found.feedback.total():>6.1%}  {meaning}"
    if found.comments:
        yield f"  {counted(found.comments, 'query has', 'queries have')} a comment."
    if found.late:
        yield f"  Of these, {found.late:,} came later, at a time of their own."


def _hints(found: Inspection) -> Iterator[str]:
    if not found.ignored_columns:
        return
    if found.feedback["none"] == found.feedback.total():
        yield 'No row has feedback. If a column has the right answers, add data.columns.answer="NAME".'
    if not found.period:
        yield 'No column gives the times. If one of the others does, add data.columns.time="NAME".'


def _repeats(found: Inspection) -> Iterator[str]:
    for title, places in (("Duplicate inputs", found.repeated_inputs), ("Duplicate ids", found.repeated_ids)):
        more = ", ..." if len(places) > SHOWN else ""
        kept = f", which are all kept: {_listed(places[:SHOWN])}{more}" if places else ""
        yield f"{title}: {len(places):,}{kept}"
    yield f"Conflicting labels: {counted(len(found.conflicts), 'input')}"
    for question, *places in found.conflicts[:SHOWN]:
        yield f"  {question!r:.60}: {_listed(places)}"


def _listed(places: Sequence[str]) -> str:
    """Return places with each file named once."""
    by_file = groupby((place.rpartition(", ") for place in places), lambda parts: parts[0] + parts[1])
    return "; ".join(file + ", ".join(parts[2] for parts in group) for file, group in by_file)
