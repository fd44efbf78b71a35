"""From a log's record, in any layout, to queries with their feedback."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sim.config.data import DataConfig
from sim.core.samples import Sample, labels_in
from sim.data.answers import is_placeholder
from sim.data.logs.cells import THUMBS, answers_in, comment_in, context_in, is_empty, kind_in, thumb_word
from sim.data.logs.chats import as_query
from sim.data.logs.columns import ColumnMap, cell, cells_of_turns
from sim.data.logs.envelopes import Request, Response, opened, parsed, response_in
from sim.data.logs.exchanges import WHOLE_ROW, Exchange, earlier_exchanges, row_exchange
from sim.data.logs.layouts import Layout
from sim.data.logs.names import is_telling
from sim.data.logs.ratings import Rating, Ratings
from sim.data.logs.shapes import Shape, Shapes, may_be_replies
from sim.data.logs.times import RowTimes
from sim.data.logs.unread import UnreadColumns
from sim.data.rows import Columns, Record, UnusableRowError, check_texts
from strategies.feedback import Feedback, interpret


class Entry(NamedTuple):
    """A query of a log, with its feedback and the columns that they were read from."""

    sample: Sample
    feedback: Feedback
    """What the row says, as `interpret` has completed it. Its `reply` is the logged one."""
    columns: ColumnMap

    @property
    def has_feedback(self) -> bool:
        """Whether a right answer or a wrong reply is known."""
        return self.sample.judged or self.sample.rejected is not None


@dataclass(frozen=True)
class TaskRecords:
    """A task's own columns, and the function that makes a sample of them."""

    columns: Columns
    parse: Callable[[Record], Sample]


def interpreted(feedback: Feedback) -> Feedback:
    """Return what a log's feedback means, or raise a `ValueError` if it is a thumb on no reply."""
    if feedback.correct is not None and feedback.answers is None and not feedback.reply:
        raise ValueError(
            "it has a thumb, and no logged reply for that to be about. "
            "Name the column of replies with data.columns.reply=NAME"
        )
    return feedback if feedback.is_empty else interpret(feedback)


class RowParser:
    """The parser of one log's records. A few readings depend on the whole log, and only they look ahead.

    Args:
        data: The settings that say how the log is read.
        rows: Gives the log's rows, from its start.
        task: A task's own way to read a record's query and its answers.
        is_corrected_later: If there is later feedback, tells whether that only corrects the query of an id.
    """

    def __init__(
        self,
        data: DataConfig,
        rows: Callable[[], Iterable[Any]],
        task: TaskRecords | None = None,
        is_corrected_later: Callable[[str], bool] | None = None,
    ) -> None:
        self._named = data.columns
        self._task = task
        self._is_corrected_later = is_corrected_later
        self.shapes = Shapes(data, rows, task.columns if task else None)
        self.unread = UnreadColumns()
        self.placeholders: Counter[str] = Counter()
        """How often each text such as `N/A` has stood where there was no reply to correct."""
        self.ratings = Ratings(
            data.rating_scale, lambda: (layout.rating(value) for layout, value in self._column("rating"))
        )
        self._times = RowTimes(data, lambda: (record for _, record in self.shapes.all_records()))
        self._has_times = self._has_examples = False

    def entries(self, place: str, layout: Layout, record: Record) -> Iterator[Entry]:
        """Yield the queries of the record at `place`, or raise a `ValueError` that says what is wrong."""
        shape = self.shapes.of(layout, record)
        columns, unread = shape.columns, {name: record[name] for name in shape.unread}
        request = Request() if self._task else layout.request(record, columns)
        for name in shape.system_prompts:
            if not is_empty(record[name]):
                request = request.with_system(record[name])
        reply = Response() if is_empty(cell(record, columns.reply)) else layout.response(record, columns)
        self.unread.add(place, unread | _notes(shape, request, reply), columns)
        exchange = row_exchange(request, reply, record, shape)
        if exchange.later_turns and self._corrects_a_later_turn(shape, record, exchange):
            exchange = Exchange(request, reply)
        has_entries = False
        if layout.trains_on_history:
            for earlier in earlier_exchanges(exchange.request):
                entry = self._entry(place, shape, record, earlier)
                if entry.has_feedback:
                    has_entries = True
                    yield entry
        entry = self._entry(place, shape, record, exchange)
        if entry.has_feedback or exchange.weight != 0:
            yield entry
        elif not has_entries:
            raise UnusableRowError("its reply has the weight 0")

    def check_unread(self) -> None:
        """After the last record, raise a `QuestionError` if an unread column could change the reading."""
        named = self._named
        if not (named.answer or self._task):
            answer = next((shape.columns.answer for shape in self.shapes if shape.columns.answer), None)
            self.unread.check_corrections(answer)
            if (
                answer
                and not named.rating
                and any(may_be_replies(shape.layout, shape.columns) for shape in self.shapes)
            ):
                self.unread.check_answers(answer)
        if self._has_examples and not named.rating:
            self.unread.check_examples()
        if not self._has_times:
            self._times.check_unread(self.unread)

    def _entry(self, place: str, shape: Shape, record: Record, exchange: Exchange) -> Entry:
        columns, reply = shape.columns, exchange.reply
        identifier = _id_in(record, columns)
        if self._task:
            sample = self._task.parse(record)
            identifier = sample.id or identifier
            answers = sample.answers if sample.judged else None
        else:
            question, context, chat = _query(exchange.request, record, columns)
            answers = self._answers(shape, record, exchange, context)
        kind = kind_in(exchange.feedback(record, shape, columns.kind)) if columns.kind else None
        thumb, score = self._rating(shape, record, exchange)
        comment = comment_in(exchange.feedback(record, shape, columns.comment)) if columns.comment else None
        if thumb is not None and not (reply.text or answers) and (columns.reply or exchange.request.turns):
            raise UnusableRowError("it has a thumb, and its reply is empty")
        is_unrated = answers is None and thumb is None and score is None
        is_target = is_unrated and self._is_target(shape, record, exchange)
        if is_target and columns.comment and comment:  # It may say that this is no example at all.
            self.unread.add(place, {columns.comment: comment})
        if is_target:
            answers = (reply.text,)
            self._has_examples = True
        if answers is None and kind == "unanswerable":
            answers = ()
        loser = exchange.feedback(record, shape, columns.rejected) if columns.rejected else None
        rejected = "" if is_empty(loser) else response_in(opened(loser), columns.rejected).text
        feedback = interpreted(
            Feedback(
                answers=answers,
                correct=thumb,
                reply=reply.text or None,
                is_cut=reply.is_cut_off,
                rejected=rejected or None,
                time=self._time(record, columns, reply),
                score=score if reply.text else None,
                comment=None if is_target else comment,
            )
        )
        fields: dict[str, Any] = {
            "id": f"{identifier}/{exchange.number}" if identifier and exchange.number else identifier,
            "logged": None if is_target else feedback.reply,
            "time": feedback.time,
        }
        if self._task:
            sample = sample.with_feedback(feedback, **fields)
        else:  # In one step, since copying a sample would slow the reading of a large log.
            sample = Sample(question, context, chat=chat, kind=kind, **labels_in(feedback), **fields)
        check_texts(reply.text, sample.id, *sample.texts)
        return Entry(sample, feedback, columns)

    def _is_target(self, shape: Shape, record: Record, exchange: Exchange) -> bool:
        """Tell whether a reply that has no feedback of its own is meant to be learned."""
        columns = shape.columns
        if not (exchange.reply.text and shape.layout.is_example(columns)):
            return False
        if exchange.weight is not None:
            return exchange.weight > 0 and self._rating(shape, record, WHOLE_ROW).correct is not False
        if exchange.is_protested or (exchange.number and columns.answer):
            return False
        return not (self._is_corrected_later or self.shapes.has_feedback)

    def _corrects_a_later_turn(self, shape: Shape, record: Record, exchange: Exchange) -> bool:
        """Tell whether a chat's correction answers the user's last turn, and is not about a reply."""
        if exchange.is_protested or self._rating(shape, record, exchange) != Rating():
            return False
        if self._is_corrected_later and self._is_corrected_later(_id_in(record, shape.columns)):
            return True
        return not is_empty(WHOLE_ROW.feedback(record, shape, shape.columns.answer))

    def _answers(
        self, shape: Shape, record: Record, exchange: Exchange, context: str
    ) -> tuple[str, ...] | None:
        column, reply = shape.columns.answer, exchange.reply.text
        value = exchange.feedback(record, shape, column)
        if value == "-" and self._has_plus:
            return (value,)
        answers = answers_in(value, column, context, has_reply=bool(reply))
        if answers is None and not reply and value and is_placeholder(str(value).strip()):
            self.placeholders[str(value).strip()] += 1
        if column == "answers" and not self._named.answer:  # Beside it, `answer` may hold one more.
            more = answers_in(record.get("answer"), "answer", context)
            answers = answers if more is None else tuple(dict.fromkeys((*(answers or ()), *more)))
        could_rate = column == "label" and not self._named.answer and reply and answers
        if could_rate and thumb_word(record["label"]) in THUMBS and thumb_word(reply) not in THUMBS:
            raise ValueError(
                "'label' could be the right answer, or a thumb on the reply. "
                "Say which with data.columns.answer=label or data.columns.rating=label"
            )
        impossible = record.get("is_impossible")
        if not answers and not is_empty(impossible):
            return () if THUMBS.get(thumb_word(impossible)) else None
        return answers

    def _rating(self, shape: Shape, record: Record, exchange: Exchange) -> Rating:
        column = shape.columns.rating
        if not column:
            return Rating()
        rating = shape.layout.rating(exchange.feedback(record, shape, column))
        return Rating() if is_empty(rating) else self.ratings.read(rating, column)

    def _time(self, record: Record, columns: ColumnMap, reply: Response) -> float | None:
        seconds = self._times.seconds(record, columns.time) if columns.time else None
        if seconds is None and reply.created and not self._named.time:
            seconds = self._times.seconds({"created": reply.created}, "created")
        self._has_times = self._has_times or seconds is not None
        return seconds

    @cached_property
    def _has_plus(self) -> bool:
        """Whether `+` is a label, so that `-` is one too."""
        return any(value == "+" for _, value in self._column("answer"))

    def _column(self, field: str) -> Iterator[tuple[Layout, Any]]:
        """Yield each value that a field has in the whole log, after its record's layout."""
        for layout, record in self.shapes.all_records():
            with suppress(ValueError):  # It is reported once that record's turn comes.
                name = getattr(self.shapes.of(layout, record).columns, field)
                yield from ((layout, value) for value in cells_of_turns(record, name))


def _notes(shape: Shape, request: Request, reply: Response) -> dict[str, Any]:
    """Return the further keys within a record's request and reply, by column.

    In an example, any of them could be feedback. An API's envelopes have too many, so there only names count.
    """
    found, columns = {}, shape.columns
    asked = [request.notes, *(turn.notes for turn in request.turns)]
    for column, notes in ((columns.input, asked), (columns.reply, [reply.notes])):
        if column and any(notes):
            if not shape.layout.is_example(columns):
                notes = [{key: note[key] for key in note if is_telling(str(key))} for note in notes]
            found[column] = notes
    return found


def _query(request: Request, record: Record, columns: ColumnMap) -> tuple[str, str, str]:
    """Return the question, the context and the chat of a request."""
    question, chat = request.text.strip(), ""
    context = context_in(cell(record, columns.context) if columns.context else request.context)
    if request.turns:
        messages = [turn.message for turn in request.turns]
        if context.strip():
            messages.insert(0, {"role": "system", "content": context})
        tools = parsed(request.tools or record.get("tools"))
        question, context, chat = as_query(messages, tools if isinstance(tools, list) else None)
    if not question:
        raise UnusableRowError("its input is empty")
    return question, context, chat


def _id_in(record: Record, columns: ColumnMap) -> str:
    identifier = cell(record, columns.id)
    return str(identifier).strip() if isinstance(identifier, str | int | float) else ""
