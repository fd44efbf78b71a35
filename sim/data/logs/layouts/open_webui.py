"""Open WebUI's exports of feedback and of chats."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from sim.data.logs.columns import ColumnMap, cell
from sim.data.logs.envelopes import parsed
from sim.data.logs.layouts.base import ChatLayout
from sim.data.rows import Record, UnusableRowError

REASONING = re.compile(r'\A\s*(?:<details type="reasoning".*?</details>|<think>.*?</think>)', re.DOTALL)


class OpenWebUIFeedback(ChatLayout):
    """A rating of the turn `meta.message_id`, with a `snapshot` of its chat."""

    title = "Open WebUI feedback"
    marks = ("snapshot", "data", "meta")
    fields: ClassVar = {"input": ("snapshot",)}

    def records(self, row: Record) -> Iterator[Record]:
        chat = parsed(cell(row, "snapshot.chat.chat"))
        rated = cell(row, "meta.message_id")
        messages = _messages_by_id(chat)
        if str(rated) not in messages:
            raise UnusableRowError("its snapshot lacks the reply that was rated")
        yield {
            **row,
            "snapshot": {"chat": {"chat": {"messages": _thread(messages, str(rated))}}},
            "system": cell(chat, "params.system"),
            "data.rating": cell(row, "data.rating"),
            "data": {},
            "comment": cell(row, "data.comment") or cell(row, "data.reason"),
        }

    def is_example(self, columns: ColumnMap) -> bool:
        return False


class OpenWebUIChats(ChatLayout):
    """A `chat`, each of whose replies may have a rating in its `annotation`."""

    title = "Open WebUI chats"
    marks = ("chat", "title", "user_id")
    fields: ClassVar = {"input": ("chat",)}

    def records(self, row: Record) -> Iterator[Record]:
        chat = parsed(row["chat"])
        messages = _messages_by_id(chat)
        for identifier, message in messages.items():
            if message.get("role") == "assistant":
                yield {
                    "id": identifier,
                    "timestamp": message.get("timestamp") or row.get("created_at"),
                    "chat": {"messages": _thread(messages, identifier)},
                    "system": cell(chat, "params.system"),
                    "rating": cell(message, "annotation.rating"),
                    "comment": cell(message, "annotation.comment"),
                }

    def is_example(self, columns: ColumnMap) -> bool:
        return False


def _messages_by_id(chat: Any) -> dict[str, Any]:
    """Return a chat's messages. Its `history` has them all, and its `messages` only one branch."""
    if not isinstance(chat, dict):
        return {}
    history = cell(chat, "history.messages")
    branch = chat.get("messages")
    listed = [
        *(branch if isinstance(branch, list) else ()),
        *(history.values() if isinstance(history, dict) else ()),
    ]
    return {str(message.get("id")): message for message in listed if isinstance(message, dict)}


def _thread(messages: Mapping[str, Any], last: str) -> list[dict[str, Any]]:
    """Return the message `last`, after its ancestors."""
    thread: dict[str, dict[str, Any]] = {}
    while last in messages and last not in thread:
        message = messages[last]
        content = message.get("content")
        if message.get("files"):
            raise UnusableRowError("it holds an attached file")
        if message.get("role") == "assistant" and isinstance(content, str):
            content = REASONING.sub("", content)
        is_done = message.get("done") is not False and not message.get("error")
        thread[last] = {"role": message.get("role"), "content": content, "done": is_done}
        last = str(message.get("parentId"))
    return list(reversed(thread.values()))
