"""The values in a log's cells."""

import re
from collections.abc import Iterator
from typing import Any

from sim.core.samples import KINDS, Kind
from sim.data.answers import as_rows, as_written, is_placeholder, is_printed_list, is_quoted, list_in_cell
from sim.data.logs.chats import is_turn
from sim.data.logs.envelopes import parsed, response_in
from sim.data.logs.names import COMPLAINT, LABEL, WRONG, squashed

NULLS = ("NULL", "null", "\\N", "NaN", "nan", "#N/A")
"""How databases and spreadsheets export a missing value."""
BLANKS = frozenset(("", *NULLS))
THUMBS = {
    **dict.fromkeys(("up", "true", "yes", "good", "positive", "like", "liked", "helpful", "correct"), True),
    **dict.fromkeys(("down", "false", "no", "bad", "negative", "dislike", "disliked", "unhelpful"), False),
    **dict.fromkeys(("incorrect", "wrong", "👎", "-1", "0"), False),
    **dict.fromkeys(("👍", "1", "approved", "accepted", "pass", "passed", "great"), True),
    **dict.fromkeys(("rejected", "fail", "failed", "poor"), False),
    **dict.fromkeys(("", "none", "neutral", "na", "partially correct"), None),
}
FLAG_WORDS = ("true", "false", "yes", "no", "0", "1")
"""The thumbs whose meaning depends on the name of their column."""
SURE_ANSWERS = re.compile(rf"^(?:answers?|chosen|preferred_output)$|{LABEL.pattern}")
"""The columns in which `none` is an answer or a label, and does not mean that nothing needs correcting."""
THUMB_DRESSING = re.compile(r"^thumbs?[\s_-]*|^\+|(?<=\d)[.,]0+$|[\ufe0f\U0001f3fb-\U0001f3ff]")


def is_empty(value: Any) -> bool:
    """Tell whether a cell holds nothing."""
    return value is None or (isinstance(value, str) and value.strip() in BLANKS)


def thumb_word(value: Any) -> str:
    """Return a rating as `THUMBS` spells it."""
    text = str(value).strip()
    if is_empty(value) or is_placeholder(text):
        return ""
    return THUMB_DRESSING.sub("", text.lower().replace("−", "-"))


def thumb_in(value: Any, column: str | None) -> bool | None:
    """Return True for a thumbs-up, False for a thumbs-down, and None for no rating.

    Under a name such as `disliked`, true is a thumbs-down.
    """
    word = thumb_word(value)
    if word not in THUMBS:
        raise ValueError(
            f"'{column}' is {value!r:.40}, which is no number, and no thumb such as up, down, true or false. "
            "If the column holds what users wrote, name it with data.columns.comment=NAME. "
            "data.columns.rating=none reads the log as if it had no ratings, so that a chat's last reply may "
            "count as right"
        )
    if word in FLAG_WORDS and WRONG.search(squashed(column or "")):
        return not THUMBS[word]
    if word in FLAG_WORDS and COMPLAINT.search(squashed(column or "")):
        return False if THUMBS[word] else None  # That nobody complained does not make a reply right.
    return THUMBS[word]


def comment_in(value: Any) -> str | None:
    """Return the text of a comment, or None if the cell has none. A number, as a count of them, is none."""
    if not isinstance(value, str) or is_empty(value):
        return None
    text = value.strip()
    return None if is_placeholder(text) or text.isdecimal() else text


def answers_in(
    value: Any, column: str | None, context: str = "", has_reply: bool = False
) -> tuple[str, ...] | None:
    """Return the right answers in a cell: none for an empty list, and None if the cell does not say.

    Args:
        value: The cell.
        column: The name of its column.
        context: The query's context. A word such as `NULL` is an answer if it stands there.
        has_reply: Whether the row has a logged reply, which the cell may correct.
    """
    if value is None:
        return None
    is_correction = (has_reply or column == "correction") and not SURE_ANSWERS.search(column or "")
    inner = parsed(value)
    if _is_reply(inner):
        reply = response_in(inner, column)
        return (reply.text,) if reply.text and not reply.is_cut_off else None
    value = value if is_correction else _chosen_label(value, column)
    if isinstance(value, str):
        text = value.strip()
        is_blank = text in NULLS or (is_correction and text.lower() == "none")
        if not text or is_placeholder(text, context) or (is_blank and not is_quoted(text, context)):
            return None
        if not (column == "answers" or (column == "answer" and is_printed_list(text, context))):
            return (as_written(value),)
        value = list_in_cell(text)
    listed = as_rows(value)
    texts = (_answer_text(entry) for entry in (listed if isinstance(listed, list) else [listed]))
    return () if listed == [] else tuple(dict.fromkeys(filter(None, texts))) or None


def context_in(value: Any) -> str:
    """Return a context, which may come as a list of passages, or as HotpotQA's titles and sentences."""
    if not isinstance(value, list | dict):
        return "" if value is None else str(value)
    listed = as_rows(value)
    return " ".join(_passages(listed if isinstance(listed, list) else [listed]))


def kind_in(value: Any) -> Kind | None:
    """Return the kind of query that a cell states, if any."""
    kind = "" if value is None else str(value).strip().lower()
    if kind and kind not in KINDS:
        raise ValueError(
            f"the kind {value!r:.40} is none of {', '.join(KINDS)}; to ignore it, set data.columns.kind=none"
        )
    return kind or None


def _is_reply(value: Any) -> bool:
    """Tell a message or a chat completion from other JSON, which may be the very answer."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict):
        return False
    if isinstance(choices := first.get("choices"), list):
        return bool(choices) and isinstance(choices[0], dict)
    return is_turn(first) and any(key in first for key in ("role", "from", "lc"))


def _chosen_label(value: Any, column: str | None) -> Any:
    """Return the label in a cell that Label Studio wrote as its `choices`, and any other cell as it is."""
    annotation = parsed(value)
    if not (isinstance(annotation, dict) and annotation.keys() == {"choices"}):
        return value
    match annotation["choices"]:
        case []:
            return ""
        case [str(label)]:
            return label
        case [str(), *_] as labels:
            raise ValueError(
                f"its '{column}' has {len(labels)} labels, {' and '.join(map(repr, labels)):.200}, "
                "and a query takes one. Keep the one that is right"
            )
    return value


def _answer_text(entry: Any) -> str:
    text = entry.get("text", entry) if isinstance(entry, dict) else entry
    if isinstance(text, list | dict):
        raise ValueError("an answer is not a text, a list of texts or a message")
    return "" if text is None else as_written(str(text))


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
