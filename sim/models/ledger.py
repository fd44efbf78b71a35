"""The ledger of requests to endpoints: how many have been sent, and the replies that have been paid for."""

import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from cluster.errors import TrainingError
from sim.config.schema import RequestsConfig
from sim.core.files import REQUESTS, private

TABLES = """
CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, text BLOB NOT NULL, reason TEXT);
CREATE TABLE IF NOT EXISTS totals (id INTEGER PRIMARY KEY, sent INTEGER NOT NULL);
INSERT OR IGNORE INTO totals VALUES (0, 0);
"""
REFUSED = "refused"
"""The finish reason of a request that the server would not take, as for its length or its content."""
BUSY_SECONDS = 60
_ONE_THREAD = threading.Lock()


class Reply(NamedTuple):
    """What an endpoint has written, and why that ended."""

    text: str
    finish_reason: str


@dataclass(frozen=True)
class Ledger:
    """An SQLite file that all processes of a command share. One that cannot reach the folder has its own.

    It is in the results' folder, and not in the user's cache, since a server may change the model behind a
    name, and since replies may be private.

    Args:
        folder: The folder of the results, or None to keep it in memory.
        rules: The `requests` section of the config.
        keeps_replies: Whether it stores replies. Those of live traffic would have no end.
        key_owner: The endpoint that `OPENAI_API_KEY` is for, if it is known. No other server gets that key.
    """

    folder: Path | None = None
    rules: RequestsConfig = field(default_factory=RequestsConfig)
    keeps_replies: bool = True
    key_owner: str | None = None
    _identity: str = field(default_factory=lambda: uuid4().hex, repr=False)

    def finish_reasons(self) -> Counter[str]:
        """Count the stored replies by why they ended."""
        return Counter(dict(self._execute("SELECT reason, count(*) FROM replies GROUP BY reason")))

    def count_request(self) -> None:
        """Count a request that is about to be sent, or raise a `TrainingError` if that is one too many."""
        limit = self.rules.limit
        counting = "UPDATE totals SET sent = sent + 1 WHERE ?1 IS NULL OR sent < ?1 RETURNING sent"
        if not self._execute(counting, limit):
            raise TrainingError(
                f"the next request would exceed requests.limit={limit}. The replies so far are kept: raise "
                "the limit, and go on with the same --out"
            )

    def reply_to(self, request: str) -> Reply | None:
        """Return the stored reply to the request with this hash, or None."""
        found = self._execute("SELECT text, reason FROM replies WHERE request = ?", request)
        return Reply(found[0][0].decode(), found[0][1]) if found else None

    def add_reply(self, request: str, reply: Reply) -> Reply:
        """Store a reply, and return the one that counts. If another process was quicker, that is its."""
        if not self.keeps_replies:
            return reply
        text = reply.text.encode(errors="replace")
        self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", request, text, reply.finish_reason)
        return self.reply_to(request) or reply

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        try:
            with _ONE_THREAD:
                return _connection(self._identity, self.folder).execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise TrainingError(f"{REQUESTS} in {self.folder} cannot be used: {error}") from error


@cache
def _connection(identity: str, folder: Path | None) -> sqlite3.Connection:
    file = private(folder / REQUESTS) if folder and folder.is_dir() else ":memory:"
    connection = sqlite3.connect(file, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.executescript(TABLES)
    return connection
