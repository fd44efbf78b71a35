"""Every piece of feedback in a server's log, with what has become of it, in a table that can be searched."""

import errno
import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

from sim.data.logs.events import Event
from sim.results.storage.activity import Piece, teaches
from sim.runtime.deployment.state import ancestors
from sim.runtime.requests import ReplyName, SearchRequest
from strategies.texts import folded

SCHEMA = """
CREATE TABLE pieces (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id INTEGER, alias TEXT, user TEXT, time REAL, question TEXT, reply TEXT,
    has_answer INTEGER, said TEXT, searched TEXT, state TEXT, reason TEXT, version INTEGER,
    first_episode INTEGER,  -- When it was first passed on to the updates. Null if it has only been held.
    last_episode INTEGER,
    taken INTEGER  -- The episode with which the update that got it ended.
);
CREATE TABLE lessons (number INTEGER, version INTEGER, taken INTEGER);  -- Who learned which piece.
CREATE INDEX by_piece ON lessons (number);
CREATE INDEX by_taken ON pieces (taken);
CREATE INDEX by_id ON pieces (id);
CREATE INDEX by_alias ON pieces (alias);
CREATE INDEX by_state ON pieces (state, taken);
"""
SAID = ("correct", "answers", "rejected", "score", "comment")
IN_EFFECT = "state IN ('waiting', 'retrying', 'learned', 'noted')"
STANDING = "first_episode IS NOT NULL AND state != 'revised'"
"""The condition for the one piece on a reply that updates may get."""
AMONG = "id IN (SELECT value FROM json_each(?))"
NO_ANSWER = "it gives no right answer, so only some strategies learn from it"


class Ledger:
    """An index of the log's feedback, in a temporary database that is made from the log at each start."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.row_factory = sqlite3.Row
        self._database.executescript(SCHEMA)
        self._branches: dict[int, int] = {}
        self._last_version = 0
        """The last episode that ended with a release or a restore."""

    def close(self) -> None:
        self._database.close()

    def add(self, event: Event) -> None:
        """Take note of an event of the log."""
        match event["event"]:
            case "held":
                self._revise("id = ? AND state = 'held'", event["id"])
                self._insert(event, state="held", reason=event["reason"])
            case "feedback":
                self._add_feedback(event)
            case "release" | "no_change":
                self._add_update(event)
            case "set_aside":
                self._set(f"{IN_EFFECT} AND {AMONG}", event["ids"], state="set_aside", reason=event["reason"])
            case "rejection":
                reason = f"version {event['version']} got it, and {event['reason']}"
                self._set(
                    "state = 'noted' AND version = ?", event["version"], state="set_aside", reason=reason
                )
            case "restore":
                self._restore(event)
            case "dismissal":
                if piece := self.for_review(event["id"]):
                    self._set("number = ?", piece.number, state="withdrawn", reason="the admin dismissed it")
            case "withdrawal":
                self._set(
                    "id = ?",
                    event["id"],
                    state="withdrawn",
                    reason="the admin withdrew it",
                )

    def mark_retrying(self, reasons: Mapping[int, str]) -> None:
        """Say why updates have left out the feedback on these replies."""
        for id, reason in reasons.items():
            self._set("id = ? AND state IN ('waiting', 'retrying')", id, state="retrying", reason=reason)

    def drop_before(self, id: int) -> None:
        """Forget the feedback on the replies before this one."""
        self._execute("DELETE FROM pieces WHERE id < ?", id)
        self._execute("DELETE FROM lessons WHERE number NOT IN (SELECT number FROM pieces)")

    def search(self, wanted: SearchRequest) -> list[Piece]:
        """Return the pieces that a request asks for, the newest first."""
        conditions = {
            "instr(searched, ?)": folded(wanted.text) or None,
            "state = ?": wanted.state,
            "version = ?": wanted.version,
            _naming(wanted.reply): wanted.reply,
            "number < ?": wanted.before,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join(given) or "TRUE"
        return self._select(f"{where} ORDER BY number DESC LIMIT ?", *given.values(), wanted.limit)

    def on(self, ids: Iterable[int]) -> list[Piece]:
        """Return all pieces on these replies."""
        return self._select(AMONG, list(ids))

    def named(self, reply: ReplyName) -> list[Piece]:
        """Return all pieces on the reply with this id or alias."""
        return self._select(_naming(reply), reply)

    def for_review(self, reply: ReplyName) -> Piece | None:
        """Return the piece on a reply that is held, or else the one that is set aside, if there is one."""
        where = f"{_naming(reply)} AND state IN ('held', 'set_aside') ORDER BY state"
        return next(iter(self._select(where, reply)), None)

    def counted(self, id: int) -> Piece | None:
        """Return the piece that counts as a reply's feedback, if it has any."""
        return next(iter(self._select(f"id = ? AND {STANDING}", id)), None)

    def since(self, episode: int) -> list[Piece]:
        """Return the pieces that are learned or waiting, and that the version of this episode lacks."""
        return self._select(f"{IN_EFFECT} AND (taken IS NULL OR taken > ?) ORDER BY time, number", episode)

    def _add_update(self, event: Event) -> None:
        version, episode = event["version"], event["episode"]
        taken = {"version": version, "taken": episode}
        reason = "it changed no answer" if event["event"] == "no_change" else ""
        self._set(f"{STANDING} AND {AMONG}", event["learned"], state="learned", reason=reason, **taken)
        self._set("state = 'noted' AND taken IS NULL AND last_episode < ?", episode, **taken)
        if event["event"] == "release":
            lessons = f"INSERT INTO lessons SELECT number, ?, ? FROM pieces WHERE taken > ? AND {IN_EFFECT}"
            self._execute(lessons, version, episode, self._last_version)
            self._last_version = episode
            if event.get("parent", version - 1) != version - 1:
                self._branches[version] = event["parent"]

    def _restore(self, event: Event) -> None:
        """Set all aside but what the restored version or an ancestor has learned, which is in use again."""
        reason = f"version {event['version']} was restored"
        self._execute(f"UPDATE pieces SET state = 'set_aside', reason = ? WHERE {IN_EFFECT}", reason)
        regained = f"""
            UPDATE pieces SET version = lessons.version, taken = lessons.taken,
                state = iif(has_answer, 'learned', 'noted'), reason = iif(has_answer, '', ?)
            FROM lessons WHERE lessons.number = pieces.number AND {STANDING}
                AND lessons.version IN (SELECT value FROM json_each(?))"""
        self._execute(regained, NO_ANSWER, list(ancestors(event["version"], self._branches)))
        self._last_version = event["episode"]

    def _add_feedback(self, event: Event) -> None:
        id, episode, has_answer = event["id"], event["episode"], teaches(event)
        passed_on = {
            "state": "waiting" if has_answer else "noted",
            "reason": "" if has_answer else NO_ANSWER,
            "has_answer": has_answer,
            "version": None,
            "taken": None,
            "last_episode": episode,
        }
        earlier = self.counted(id)
        if earlier and (event.get("resent") or _is_same(earlier, event)):
            time = earlier.time if event.get("resent") else event["time"]
            self._set("number = ?", earlier.number, time=time, **passed_on)
        else:
            self._revise(f"id = ? AND {STANDING}", id)
            self._insert(event, first_episode=episode, **passed_on)
        for held in [] if event.get("resent") else self._select("id = ? AND state = 'held'", id):
            if _is_same(held, event):  # It has been approved.
                self._execute("DELETE FROM pieces WHERE number = ?", held.number)
            elif held.answers is None or has_answer:
                self._revise("number = ?", held.number)

    def _insert(self, event: Event, **columns: Any) -> None:
        texts = [event.get(name) or "" for name in ("question", "reply", "comment", "user")]
        columns |= {name: event.get(name) for name in ("id", "alias", "user", "time", "question", "reply")}
        columns["said"] = json.dumps({name: event.get(name) for name in SAID})
        columns["searched"] = "\n".join(map(folded, [*texts, *(event["answers"] or ())]))
        marks = ", ".join("?" * len(columns))
        self._execute(f"INSERT INTO pieces ({', '.join(columns)}) VALUES ({marks})", *columns.values())

    def _revise(self, where: str, value: Any) -> None:
        self._set(where, value, state="revised", reason="newer feedback on the same reply replaced it")

    def _set(self, where: str, value: Any, **columns: Any) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._execute(f"UPDATE pieces SET {changes} WHERE {where}", *columns.values(), value)

    def _select(self, where: str, *values: Any) -> list[Piece]:
        columns = "number, id, alias, user, time, question, reply, state, reason, version, first_episode"
        rows = map(dict, self._execute(f"SELECT said, {columns} FROM pieces WHERE {where}", *values))
        return [Piece(**json.loads(row.pop("said")), **row) for row in rows]

    def _execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        bound = [json.dumps(value) if isinstance(value, list | tuple) else value for value in values]
        try:
            return self._database.execute(statement, bound)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, str(error)) from error
            raise


def _naming(reply: ReplyName | None) -> str:
    return "alias = ?" if isinstance(reply, str) else "id = ?"


def _is_same(piece: Piece, event: Event) -> bool:
    """Tell whether an event says what a piece does. With answers, `correct` is only the scorer's verdict."""
    answers = None if event["answers"] is None else list(event["answers"])
    same_thumb = answers is not None or piece.correct is None or piece.correct == event["correct"]
    return same_thumb and (piece.answers, piece.comment) == (answers, event.get("comment"))
