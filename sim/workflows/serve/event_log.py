"""Writing a server's log of events, in files of which the oldest are deleted."""

import json
import os
import re
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sim.core.files import SERVER_LOG, flush, private, write_whole
from sim.data.logs.events import Event, events_in, segments_of

SEGMENTS = 32
ENDS_OF_UPDATES = ("release", "refusal", "restore", "set_aside", "no_change", "promotion", "rejection")
"""The events that count only once the server's state has been saved after them."""
HEAD = re.compile(rb'\{"event": "(?P<kind>\w+)", "episode": \d+(?:, "id": (?P<id>\d+))?')
"""How each line begins. Matching it is many times faster than parsing the line."""
ERASED = "[erased]"
"""The question of a query that was forgotten. Its event stays, so that the others keep their ids."""


class EventLog:
    """The log of one server. Replies in its last two files can still get feedback."""

    def __init__(self, directory: Path, megabytes: float) -> None:
        self._directory, self._most_bytes = directory, megabytes * 1e6
        self._size = 0
        self._first_query: int | None = None

    def recover(self, saved_episode: int) -> list[Event]:
        """Return the events of the last two files, after cutting off what was never acknowledged."""
        if not segments_of(self._directory):
            self._begin(saved_episode + 1)
        *older, self._file = segments_of(self._directory)[-2:]
        events = [event for file in older for event in events_in(file)]
        with self._file.open("rb") as lines:
            sizes = list(map(len, lines))
        for event, size in zip(events_in(self._file), sizes, strict=False):
            if event["event"] in ENDS_OF_UPDATES and event["episode"] > saved_episode:
                break
            events.append(event)
            self._count([event], size)
        os.truncate(self._file, self._size)
        return events

    def older_events(self, ids: Container[int]) -> list[Event]:
        """Return, from the files before the last two, the ends of updates and the events of these replies."""
        return list(_selected(segments_of(self._directory)[:-2], ids, ENDS_OF_UPDATES))

    def events_of(self, ids: Container[int]) -> list[Event]:
        """Return all events of these replies."""
        return list(_selected(segments_of(self._directory), ids, kinds=()))

    def all_but_queries(self) -> Iterator[Event]:
        """Yield all events but the `query` ones."""
        return _parsed(segments_of(self._directory), lambda head: head["kind"] != b"query")

    def queries(self) -> Iterator[Event]:
        """Yield the `query` events, but for those that are erased."""
        events = _parsed(segments_of(self._directory), lambda head: head["kind"] == b"query")
        return (event for event in events if not event.get("erased"))

    def erase(self, ids: Collection[int]) -> None:
        """Take the texts of these replies, and their feedback, out of every file. Their queries go last."""
        for file in reversed(segments_of(self._directory)):
            before = file.read_bytes()
            after = b"".join(_without(line, ids) for line in before.splitlines(keepends=True))
            if after != before:
                write_whole(file, after, lasting=True)
        self._size = self._file.stat().st_size

    @property
    def first_episode(self) -> int:
        """The first episode that it still has. That is 1, unless its oldest part has been deleted."""
        return int(segments_of(self._directory)[0].stem)

    def oldest_query(self) -> int | None:
        """Return the id of the first query that the log still has, if any."""
        events = (event for file in segments_of(self._directory) for event in events_in(file))
        return next((event["id"] for event in events if event["event"] == "query"), None)

    def append(self, events: Sequence[Event]) -> None:
        """Add events, and return once they would outlive a power cut."""
        if content := "".join(json.dumps(event) + "\n" for event in events).encode():
            with self._file.open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            self._count(events, len(content))

    @property
    def is_full(self) -> bool:
        """Whether the next episode should begin a new file."""
        return self._size >= self._most_bytes / SEGMENTS

    def rotate(self, episode: int) -> int | None:
        """Begin a new file with this episode, and return the id of the first query in the one before."""
        first = self._first_query
        self._begin(episode)
        files = segments_of(self._directory)
        total = sum(file.stat().st_size for file in files) + self._most_bytes / SEGMENTS
        for file in files[:-2]:
            if total > self._most_bytes:
                total -= file.stat().st_size
                file.unlink()
        return first

    def _begin(self, episode: int) -> None:
        self._file = self._directory / SERVER_LOG / f"{episode:012}.jsonl"
        self._file.parent.mkdir(0o700, exist_ok=True)
        private(self._file)
        for folder in (self._file.parent, self._directory):
            flush(folder)
        self._size, self._first_query = 0, None

    def _count(self, events: Sequence[Event], size: int) -> None:
        self._size += size
        if self._first_query is None:
            self._first_query = next((event["id"] for event in events if event["event"] == "query"), None)


def _selected(files: Sequence[Path], ids: Container[int], kinds: Container[str]) -> Iterator[Event]:
    """Yield the events that are about a reply in `ids`, or of one of `kinds`."""
    return _parsed(
        files, lambda head: int(head["id"]) in ids if head["id"] else head["kind"].decode() in kinds
    )


def _parsed(files: Sequence[Path], is_wanted: Callable[[re.Match[bytes]], bool]) -> Iterator[Event]:
    """Yield the events whose lines begin as wanted. A damaged one is left out."""
    for file in files:
        with file.open("rb") as lines:
            for line in lines:
                if (head := HEAD.match(line)) and is_wanted(head):
                    with suppress(ValueError):
                        yield json.loads(line)


def _without(line: bytes, ids: Container[int]) -> bytes:
    """Return what is left of a line, once these replies are erased."""
    head = HEAD.match(line)
    if head and head["kind"] == b"set_aside":
        event = json.loads(line)
        event["feedback"] = [quoted for quoted in event["feedback"] if quoted["id"] not in ids]
    elif not (head and head["id"] and int(head["id"]) in ids):
        return line
    elif head["kind"] == b"query":
        event = json.loads(line)
        event = {name: event[name] for name in ("event", "episode", "id", "version", "time")}
        event |= {"question": ERASED, "context": "", "reply": "", "erased": True}
    else:
        return b""
    return json.dumps(event).encode() + b"\n"
