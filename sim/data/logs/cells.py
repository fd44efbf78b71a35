"""The values in a log's cells."""

import re
from collections.abc import Iterator
from typing import Any

from sim.core.samples import KINDS, Kind
from sim.data.answers import as_rows, is_printed_list, list_in_cell
from sim.data.logs.chats import opened, reply_in

NULLS = ("NULL", "null", "\\N", "NaN", "nan", "#N/A")
"""How databases and spreadsheets export a missing value."""
THUMBS = {
    **dict.fromkeys(("up", "true", "yes", "good", "positive", "like", "liked", "helpful", "correct"), True),
    **dict.fromkeys(("down", "false", "no", "bad", "negative", "dislike", "disliked", "unhelpful"), False),
    **dict.fromkeys(("incorrect", "wrong", "👎", "-1", "0"), False),
    **dict.fromkeys(("👍", "1"), True),
    **dict.fromkeys(("", "none", "neutral", "n/a", "na", "-"), None),
}
THUMB_DRESSING = re.compile(r"^thumbs?[\s_-]*|^\+|(?<=\d)[.,]0+$|[\ufe0f\U0001f3fb-\U0001f3ff]")


def is_empty(value: Any) -> bool:
    """Tell whether a cell holds nothing."""
    return value is None or (isinstance(value, str) and (not (text := value.strip()) or text in NULLS))


def thumb_word(value: Any) -> str:
    """Return a rating as `THUMBS` spells it."""
    return "" if is_empty(value) else THUMB_DRESSING.sub("", str(value).strip().lower().replace("−", "-"))


def thumb_in(value: Any, column: str | None) -> bool | None:
    """Return True for a thumb up, False for a thumb down, and None for no rating."""
    if (word := thumb_word(value)) not in THUMBS:
        raise ValueError(
            f"'{column}' is {value!r:.40}, which is no thumb such as up, down, true, false, 1 or -1. "
            "Turn such ratings into thumbs. data.columns.rating=none reads the log as if it had no ratings, "
            "so that a chat's last reply may count as right"
        )
    return THUMBS[word]


def answers_in(value: Any, column: str | None, context: str = "") -> tuple[str, ...] | None:
    """Return the right answers in a cell: none for an empty list, and None if the cell does not say."""
    value = opened(value)
    if isinstance(value, str):
        text = value.strip()
        if not text or (text in NULLS and not re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context)):
            return None
        if not (column == "answers" or (column == "answer" and is_printed_list(text, context))):
            return (text,)
        value = list_in_cell(text)
    listed = as_rows(value) if not _is_reply(value) else [reply_in(value)]
    texts = (_answer_text(each) for each in (listed if isinstance(listed, list) else [listed]))
    return () if listed == [] else tuple(dict.fromkeys(filter(None, texts))) or None


def context_in(value: Any) -> str:
    """Return a context, which may come as a list of passages, or as HotpotQA's titles and sentences."""
    if not isinstance(value, list | dict):
        return "" if value is None else str(value)
    listed = as_rows(value)
    return " ".join(_passages(listed if isinstance(listed, list) else [listed]))


def kind_in(value: Any) -> Kind | None:
    """Return the kind of query that a cell states, if any."""
    if (kind := "" if value is None else str(value).strip().lower()) and kind not in KINDS:
        raise ValueError(
            f"the kind {value!r:.40} is none of {', '.join(KINDS)}; to ignore it, set data.columns.kind=none"
        )
    return kind or None


def _is_reply(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and "role" in first


def _answer_text(entry: Any) -> str:
    text = entry.get("text", entry) if isinstance(entry, dict) else entry
    if isinstance(text, list | dict):
        raise ValueError("an answer is not a text, a list of texts or a message")
    return "" if text is None else str(text).strip()


def _passages(entries: list[Any]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, dict):
            entry = (
                [entry.get("title"), entry["sentences"]] if "sentences" in entry else entry.get("text", entry)
            )
        match entry:
            case str():
                yield entry
            case [title, list(sentences)]:
                yield f"{title}: " + " ".join(str(sentence).strip() for sentence in sentences)
            case _:
                raise ValueError("its context is neither a text nor a list of passages")
