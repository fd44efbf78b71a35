"""Which column of a log holds what."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sim.config.data import NO_COLUMN, ColumnsConfig
from sim.data.logs.envelopes import parsed
from sim.data.rows import Record, column_name

Candidates = dict[str, Sequence[Sequence[str]]]
"""Each field's possible names, in groups. An earlier group wins, and two of one group are ambiguous."""

USUAL: Candidates = {
    "id": (("id",), ("qid",), ("_id",), ("request_id",), ("query_id",)),
    "time": (("time", "timestamp", "created_at"), ("created", "date", "datetime")),
    "input": (("question", "prompt", "query", "input", "text", "messages", "request", "instruction"),),
    "context": (("context",),),
    "rejected": (("rejected", "non_preferred_output"),),
    "reply": (("reply", "response", "completion"), ("output",)),
    "answer": (
        ("answer", "answers", "correction", "chosen", "preferred_output"),
        ("label", "category"),
        ("intent",),
    ),
    "rating": (("rating", "thumbs", "thumb"), ("feedback", "vote", "liked", "thumbs_up", "correct", "stars")),
    "comment": (("comment", "comments"), ("user_comment", "feedback_comment", "feedback_text")),
    "kind": (("kind",),),
}
FEEDBACK = ("answer", "rating", "comment")
GROUPS = ("feedback", "metadata", "meta")
"""The objects whose keys count as columns too, for the fields of feedback."""
TURN_FEEDBACK = (*USUAL["rating"][0], "correction", "comment")
"""The keys under which a message may have feedback of its own."""
NAME_THE_INPUT = "Name the column that holds the queries with data.columns.input=NAME"


class ColumnMap(NamedTuple):
    """The title of a row's layout, and each field's column. A dotted name leads into an object."""

    title: str
    id: str | None = None
    time: str | None = None
    input: str | None = None
    context: str | None = None
    answer: str | None = None
    rejected: str | None = None
    reply: str | None = None
    rating: str | None = None
    comment: str | None = None
    kind: str | None = None

    @property
    def columns(self) -> dict[str, str]:
        """The columns that it has, by field."""
        return {field: name for field, name in self._asdict().items() if name and field != "title"}

    def __str__(self) -> str:
        return f"{self.title} ({', '.join(f'{field}: {name}' for field, name in self.columns.items())})"


def cell(record: Record, name: str | None) -> Any:
    """Return the value in a record's column, or None if it has no such column.

    A dotted name leads into objects and lists. In a list, a key that is no index is that of the last element.
    """
    if name is None or name in record:
        return record.get(name)  # type: ignore[arg-type]
    value: Any = record
    for key in name.split("."):
        value = parsed(value)
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        else:
            value = value[-1] if isinstance(value, list) and value else value
            entries = value.items() if isinstance(value, dict) else ()
            value = next((inner for header, inner in entries if column_name(str(header)) == key), None)
    return value


def cells_of_turns(record: Record, name: str | None) -> list[Any]:
    """Return the value in a record's column or, under a name such as `messages.rating`, in each turn."""
    if not name or name in record:
        return [cell(record, name)]
    chat, _, key = name.partition(".")
    if isinstance(messages := parsed(record.get(chat)), list) and not key[:1].isdecimal():
        return [cell({chat: message}, name) for message in messages]
    return [cell(record, name)]


def names_in(record: Record, chats: Sequence[str]) -> tuple[str, ...]:
    """Return a record's columns, with the keys of each group of feedback and of the turns in its `chats`."""
    names = tuple(record)
    for group in GROUPS:
        if group in record and isinstance(inner := parsed(record[group]), dict):
            others = (name for name in names if name != group)
            names = (*others, *(f"{group}.{column_name(str(key))}" for key in inner))
    for chat in chats:
        if isinstance(messages := record.get(chat), list):
            # With a role and a content alone, a message has no feedback.
            longer = [message for message in messages if isinstance(message, dict) and len(message) > 2]
            if longer:
                names += tuple(
                    f"{chat}.{key}" for key in TURN_FEEDBACK if any(key in turn for turn in longer)
                )
    return names


def find_columns(
    names: Collection[str],
    named: ColumnsConfig,
    candidates: Candidates,
    shapes: Callable[[], Iterable[Collection[str]]],
) -> dict[str, str | None]:
    """Return the column of each field, or raise a `ValueError` if two readings are possible.

    Args:
        names: The columns that a row has.
        named: The columns that the user has named, which win.
        candidates: The fields to look for, with the names that each may have.
        shapes: Gives each set of columns that the log's rows have, since in JSON a row may lack some.
    """
    given = named.given
    tops = {name.partition(".")[0] for name in names} - {NO_COLUMN}
    found = {field: name if name.partition(".")[0] in tops else None for field, name in given.items()}
    free = [name for name in names if name not in given.values()]
    for field, groups in candidates.items():
        if field in found:
            continue
        matches = [_among(free, group, field) for group in groups]
        best = next(filter(None, matches), [])
        if best and not matches[0] and field in FEEDBACK:
            beside = [name for shape in shapes() if best[0] in shape for name in shape]
            if _among(beside, groups[0], field):  # This row only lacks the better column.
                best = []
        if len(best) > 1 and field != "comment":  # The other comments are reported as unread.
            about_reply = ", and name one that holds the logged reply with data.columns.reply"
            raise ValueError(
                f"both '{best[0]}' and '{best[1]}' could hold the {field}. "
                f"Say which with data.columns.{field}=NAME{about_reply if field == 'answer' else ''}"
            )
        found[field] = best[0] if best else None
    if "input" in candidates and not found["input"]:
        wanted = f"'{given['input']}'" if "input" in given else "for the input"
        raise ValueError(f"it has no column {wanted}, among {', '.join(names):.300}. {NAME_THE_INPUT}")
    return found


def _among(names: Collection[str], group: Collection[str], field: str) -> list[str]:
    """Return those of `names` that are in `group`. Feedback under its plainest names may lie in an object."""
    nested = set(group) & set(USUAL[field][0]) if field in FEEDBACK else set()
    matches = [name for name in names if name in group or name.rpartition(".")[2] in nested]
    return ["answers"] if sorted(matches) == ["answer", "answers"] else matches
