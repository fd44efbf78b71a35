"""The feedback that a server has acknowledged and not learned, as its admin reviews it."""

import time
from collections.abc import Sequence

from sim.core.wording import counted
from sim.data.logs.events import Event
from sim.results.storage.activity import QUOTED_CHARACTERS, Activity, Piece, Unlearned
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


def resent(piece: Piece, by_admin: bool = False) -> FeedbackRequest:
    """Return a piece as it would be sent again. The admin has seen it, so it is no typo."""
    # A piece that was held with none of these is a thumbs-up.
    is_bare = piece.score is None and piece.comment is None and piece.correct is None
    feedback = Feedback(
        piece.id,
        answers=None if piece.answers is None else tuple(piece.answers),
        correct=(is_bare or piece.correct) if piece.answers is None else None,
        rejected=piece.rejected,
        score=piece.score,
        comment=piece.comment,
        time=round(time.time(), 3),
    )
    return FeedbackRequest(feedback, by_admin, new_label=by_admin, is_resent=piece.state != "held")


def freed_by(events: Sequence[Event], activity: Activity) -> list[int]:
    """Return the ids of the replies whose feedback is held for a label which these events have added."""
    added = {normalise_label(event["new_label"]) for event in events if "new_label" in event}
    held = activity.listed("held") if added else {}
    return [id for id, entry in held.items() if entry.answers and normalise_label(entry.answers[0]) in added]
