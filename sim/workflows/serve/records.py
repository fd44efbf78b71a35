"""A server's log, with the two views that follow it: the ledger of feedback, and the totals."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

from sim.data.logs.events import Event
from sim.results.storage.activity import Activity
from sim.results.storage.migrations import current_events
from sim.workflows.serve.event_log import EventLog
from sim.workflows.serve.ledger import Ledger


class Records:
    """All that a server has met and done.

    Args:
        directory: The server's folder.
        megabytes: The size beyond which the log's oldest part is deleted.
        activity: The totals, as they were last saved.
    """

    def __init__(self, directory: Path, megabytes: float, activity: Activity) -> None:
        self.log, self.ledger, self.activity = EventLog(directory, megabytes), Ledger(), activity

    def recover(self, saved_episode: int) -> list[Event]:
        """Catch up with the log, and return the events of its last two files."""
        recent = list(current_events(self.log.recover(saved_episode)))
        for event in current_events(self.log.all_but_queries()):
            if event["episode"] <= saved_episode:
                self.ledger.add(event)
        self._count([event for event in recent if event["episode"] > saved_episode])
        return recent

    def append(self, events: Sequence[Event]) -> None:
        """Add events, and return once they would outlive a power cut."""
        timed = [event | {"time": event.get("time") or round(time.time(), 3)} for event in events]
        self.log.append(timed)
        self._count(timed)

    def erase(self, ids: Collection[int]) -> None:
        """Take the texts of these replies, and their feedback, out of the log and the ledger."""
        self.log.erase(ids)
        self.ledger.close()  # Deleting rows would leave their texts in its file.
        self.ledger = Ledger()
        for event in current_events(self.log.all_but_queries()):
            self.ledger.add(event)

    def _count(self, events: Sequence[Event]) -> None:
        for event in events:
            earlier = self.ledger.counted(event["id"]) if event["event"] == "feedback" else None
            self.activity.add_event(event, earlier)
            self.ledger.add(event)
