"""The feedback that a server has acknowledged and not learned, as its admin reviews it."""

import time
from collections.abc import Sequence

from sim.core.wording import counted
from sim.data.logs.events import Event
from sim.results.storage.activity import QUOTED_CHARACTERS, Activity, Unlearned
from sim.runtime.deployment.schedule import Backlog
from sim.runtime.requests import FeedbackRequest
from sim.scorers.normalise import normalise_label
from strategies import Feedback


def retrying(backlog: Backlog, since: float) -> dict[int, Unlearned]:
    """Return the feedback that the update of the time `since` left out, and that the next one gets again."""
    return {
        entry.feedback.id: Unlearned(
            state="retrying",
            reason=f"{counted(entry.refusals, 'update')} did not pass with it",
            time=since,
            question=entry.example.question[:QUOTED_CHARACTERS],
            answers=list(entry.example.answers),
        )
        for entry in backlog.entries
        if entry.refusals and entry.example
    }


def resent(id: int, entry: Unlearned, by_admin: bool = False) -> FeedbackRequest:
    """Return listed feedback as it would be sent again. The admin has seen it, so it is no typo."""
    if entry.answers is None:
        feedback = Feedback(id, correct=True, time=time.time())
    else:
        feedback = Feedback(id, tuple(entry.answers), time=time.time())
    return FeedbackRequest(feedback, by_admin, new_label=by_admin)


def freed_by(events: Sequence[Event], activity: Activity) -> dict[int, Unlearned]:
    """Return the feedback that is held for a label which these events have added."""
    added = {normalise_label(event["new_label"]) for event in events if "new_label" in event}
    held = activity.listed("held") if added else {}
    return {
        id: entry
        for id, entry in held.items()
        if entry.answers and normalise_label(entry.answers[0]) in added
    }
