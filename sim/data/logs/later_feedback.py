"""A file of feedback that arrived after its queries."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from sim.config.data import NO_COLUMN, DataConfig
from sim.data.logs.audit import CHOSEN, RANDOM, Audit, SheetKeys
from sim.data.logs.cells import THUMBS, answers_in, comment_in, is_empty, thumb_word
from sim.data.logs.columns import USUAL, Candidates
from sim.data.logs.layouts import PLAIN, Layouts
from sim.data.logs.names import CORRECTION, REVIEWER_RATING, USER_RATING, matching
from sim.data.logs.parser import Entry, interpreted
from sim.data.logs.ratings import Rating, Ratings
from sim.data.logs.times import RowTimes
from sim.data.logs.unread import UnreadColumns, setting
from sim.data.rows import Columns, Record, UnusableRowError, check_texts
from strategies import Feedback

IDS = ("id", "query_id", "request_id")
ANSWERS = ("answer", "answers", "correction")
RATINGS = ("correct", *USUAL["rating"][0], "stars")


def table_columns(data: DataConfig) -> Columns:
    """Return what tells the header of a file that is a table. Its ids may have the name of the log's."""
    ids = (*IDS, "run_id", *filter(None, [data.columns.id]))
    return Columns(one_of=ids, optional=(*ANSWERS, *RATINGS), others=USUAL["time"][0])


class FeedbackFile:
    """The file's rows by the id of their query."""

    def __init__(self, data: DataConfig, rows: Callable[[], Iterable[Any]]) -> None:
        """`rows` gives the file's rows from its start."""
        self._times = RowTimes(data, self._records)
        self._rows, self._named = rows, data.columns
        self._layouts = Layouts(data)
        self.unread = UnreadColumns()
        self._scale = data.rating_scale
        self.ratings: dict[str, Ratings] = {}
        """The reader of each column of ratings that has been met."""
        self._by_id: dict[str, list[tuple[str, Feedback]]] = {}
        """Each query's feedback, after its place in the file."""
        self._joined: dict[str, int] = {}
        self.audit, self._sheet_keys = Audit(), SheetKeys()
        self.has_sheet = self.needs_ids = False
        """Whether any row is from a review sheet, and whether any names its query by the log's own id."""

    def add(self, place: str, row: Any) -> None:
        """Take in a row, or raise a `ValueError` that says what is wrong with it."""
        record = self._layouts.later_feedback(row)
        if not record:
            return
        found = {field: [name for name in names if name in record] for field, names in self.columns.items()}
        if len(found["id"]) > 1:
            raise ValueError(f"both '{found['id'][0]}' and '{found['id'][1]}' could name its query. Keep one")
        if not found["id"] or is_empty(identifier := record[found["id"][0]]):
            raise ValueError("it has no 'id', which names its query")
        is_of_sheet = str(identifier).startswith((RANDOM, CHOSEN))
        self.has_sheet, self.needs_ids = self.has_sheet or is_of_sheet, self.needs_ids or not is_of_sheet
        if str(identifier).startswith(RANDOM):
            self.audit.ids.add(_key(identifier))
        unread = {name: record[name] for name in record if not any(name in names for names in found.values())}
        self.unread.add(place, unread)
        for field, names in found.items():
            found[field] = [name for name in names if not is_empty(record[name])]
            if len(found[field]) > 1:
                raise ValueError(f"both '{found[field][0]}' and '{found[field][1]}' are given. Keep one")
        answers = next((answers_in(record[name], name, has_reply=True) for name in found["answer"]), None)
        rating = next((self._rating(record[name], name) for name in found["rating"]), Rating())
        feedback = Feedback(
            answers=answers,
            correct=rating.correct,
            rejected=next((str(record[name]).strip() for name in found["rejected"]), None),
            score=rating.score,
            comment=next((comment_in(record[name]) for name in found["comment"]), None),
        )
        if feedback.is_empty:
            reason = "it has neither an 'answer' nor 'correct'"
            thumbs = [name for name, value in unread.items() if THUMBS.get(thumb_word(value)) is not None]
            if thumbs:
                reason += f". If its '{thumbs[0]}' is a thumb, set {setting('rating', thumbs[0])}"
            raise UnusableRowError(reason)
        check_texts(*answers or (), feedback.rejected or "", feedback.comment or "")
        time = next((self._times.seconds(record, name) for name in found["time"]), None)
        self._by_id.setdefault(_key(identifier), []).append((place, replace(feedback, time=time)))

    def only_corrects(self, identifier: str) -> bool:
        """Tell whether the query of this id gets a right answer, and no thumb."""
        rows = self._by_id.get(_key(identifier), ())
        is_corrected = any(feedback.answers is not None for _, feedback in rows)
        return is_corrected and all(feedback.correct is None for _, feedback in rows)

    def join(self, entry: Entry) -> Entry:
        """Return a query with its later feedback. The newest wins, but a thumbs-down leaves a correction."""
        joined = self._join(entry, _key(entry.sample.id))
        if not self.has_sheet:
            return joined
        key = self._sheet_keys.of_next(entry.sample)
        joined = self._join(self._join(joined, CHOSEN + key), RANDOM + key)  # A reviewer has the last word.
        if RANDOM + key not in self._by_id:
            return joined
        self.audit.add(joined.sample, RANDOM + key)
        return joined._replace(sample=replace(joined.sample, is_audited=True))

    def _join(self, entry: Entry, key: str) -> Entry:
        sample, feedback = entry.sample, entry.feedback
        rows = self._by_id.get(key)
        if not rows:
            return entry
        query = hash(sample.query)
        if self._joined.setdefault(key, query) != query:
            raise ValueError(f"another query has its id, and {rows[0][0]} could be about either")
        for said in sorted((said for _, said in rows), key=lambda said: said.time or 0):
            is_corrected = sample.judged and feedback.reply not in sample.answers
            comment = said.comment or feedback.comment
            if said.answers is None and (said.is_only_a_comment or (said.correct is False and is_corrected)):
                feedback = replace(feedback, comment=comment)
                time = said.time if said.comment else sample.feedback_time  # No run may get it too soon.
            else:
                about_reply = replace(said, reply=feedback.reply, is_cut=feedback.is_cut, comment=comment)
                feedback, time = interpreted(about_reply), said.time
            sample = sample.with_feedback(feedback, logged=feedback.reply, feedback_time=time)
        return Entry(sample, feedback, entry.columns)

    def unjoined(self) -> Iterator[str]:
        """Yield the place of each row whose id no query has had."""
        return (place for key, rows in self._by_id.items() if key not in self._joined for place, _ in rows)

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The columns that hold each field. They are the whole file's, so that one score is the rating."""
        names = list(dict.fromkeys(name for record in self._records() for name in record))
        candidates: Candidates = {
            "id": [IDS],
            "answer": [ANSWERS, matching(CORRECTION, names)],
            "rating": [RATINGS, matching(USER_RATING, names), matching(REVIEWER_RATING, names)],
            "rejected": USUAL["rejected"],
            "comment": USUAL["comment"],
            "time": [] if self._named.time == NO_COLUMN else PLAIN.candidates(names, False)["time"],
        }
        columns = {}
        for field, groups in candidates.items():
            named = [self._named.given.get(field)]
            present = ([name for name in names if name in group] for group in (named, *groups))
            columns[field] = next(filter(None, present), [])
        return columns

    def _rating(self, value: Any, name: str) -> Rating:
        if name not in self.ratings:
            self.ratings[name] = Ratings(self._scale, lambda: (row.get(name) for row in self._records()))
        return self.ratings[name].read(value, name)

    def _records(self) -> Iterator[Record]:
        for row in self._rows():
            with suppress(ValueError):  # It is reported once that row's turn comes.
                yield self._layouts.later_feedback(row)


def _key(identifier: object) -> str:
    """Return an id without the `.0` that pandas gives to whole numbers in a column with a gap."""
    text = str(identifier).strip()
    whole = text.removesuffix(".0")
    return whole if whole.isdecimal() else text
