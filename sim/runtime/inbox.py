"""The replies that feedback may still come for, and the feedback that has come in the present episode."""

from collections.abc import Container, Iterable

from sim.core.samples import Reply, Unfinished
from sim.runtime.schedule import Judged
from strategies import Feedback


class Inbox:
    """The inbox of a simulated stream, in which each reply gets one message, if only that none will come."""

    surplus = 0
    """How many more entries `take` has returned than there have been replies."""

    def __init__(self) -> None:
        self.replies: dict[int, Reply] = {}
        self.arrived: dict[int, Judged] = {}

    def add(self, reply: Reply) -> None:
        """Take in a reply of the present episode."""
        self.replies[reply.id] = reply

    def takes(self, feedback: Feedback) -> bool:
        """Tell whether its reply can still get this feedback."""
        return feedback.id in self.replies

    def has_heard(self, id: int) -> bool:
        """Tell whether further feedback on this reply would replace some."""
        return False

    def put(self, feedback: Feedback, judged: Judged) -> None:
        """Take in feedback that it `takes`, with what it amounts to."""
        self.arrived[feedback.id] = judged
        del self.replies[feedback.id]

    def take(self) -> list[Judged]:
        """End the episode, and return its feedback in the order of the replies."""
        arrived, self.arrived = self.arrived, {}
        return [arrived[id] for id in sorted(arrived)]

    def note_learned(self, ids: Iterable[int], version: int) -> None:
        """Note that this version was the first to learn the feedback on these replies."""

    def note_set_aside(self, ids: Iterable[int]) -> None:
        """Note that no update gets the feedback on these replies."""

    def learned_by(self, versions: Container[int]) -> list[int]:
        """Return the ids of the replies whose newest feedback went into one of these versions."""
        return []


class LiveInbox(Inbox):
    """The inbox of live traffic, in which most replies get no feedback, and some get it more than once."""

    def __init__(self) -> None:
        super().__init__()
        self.heard: dict[int, Feedback] = {}
        """The newest feedback on each reply."""
        self._new: list[int] = []
        self._learned_in: dict[int, int] = {}
        self._set_aside: set[int] = set()

    def add(self, reply: Reply) -> None:
        super().add(reply)
        self._new.append(reply.id)

    def takes(self, feedback: Feedback) -> bool:
        return super().takes(feedback) and (feedback.answers is not None or feedback.correct is not None)

    def teaches(self, feedback: Feedback) -> bool:
        """Tell whether it gives a right answer, as a correction does, or a thumbs-up on a whole reply."""
        is_whole = not isinstance(self.replies[feedback.id].answer.text, Unfinished)
        return feedback.answers is not None or (bool(feedback.correct) and is_whole)

    def is_repeat(self, feedback: Feedback) -> bool:
        """Tell whether it adds nothing to the newest feedback on its reply.

        Feedback that teaches nothing erases no right answer. What was set aside counts if it is sent again.
        """
        if (earlier := self.heard.get(feedback.id)) is None:
            return False
        if earlier.answers is not None and not self.teaches(feedback):
            return True
        return feedback == earlier and feedback.id not in self._set_aside

    def put(self, feedback: Feedback, judged: Judged) -> None:
        self.remember(feedback)
        self.arrived[feedback.id] = judged

    def has_heard(self, id: int) -> bool:
        return id in self.heard

    def remember_reply(self, reply: Reply) -> None:
        """Take in a reply of an earlier episode."""
        super().add(reply)

    def remember(self, feedback: Feedback) -> None:
        """Note that this feedback has been taken."""
        self.heard[feedback.id] = feedback
        self._learned_in.pop(feedback.id, None)
        self._set_aside.discard(feedback.id)

    def note_learned(self, ids: Iterable[int], version: int) -> None:
        self._learned_in |= dict.fromkeys(ids, version)

    def note_set_aside(self, ids: Iterable[int]) -> None:
        self._set_aside.update(ids)

    def learned_by(self, versions: Container[int]) -> list[int]:
        return sorted(id for id, version in self._learned_in.items() if version in versions)

    def take(self) -> list[Judged]:
        """Fill the feedback up with unjudged entries, so that triggers see about one entry for each reply."""
        self.surplus += len(self.arrived) - len(self._new)
        unjudged = [id for id in self._new if id not in self.arrived][: max(0, -self.surplus)]
        self.arrived |= dict.fromkeys(unjudged, Judged(None))
        self.surplus, self._new = self.surplus + len(unjudged), []
        return super().take()

    def expire(self, first_recent: int, first_logged: int, unlearned: Container[int]) -> None:
        """Forget old replies, but not which version learned their feedback, since a restore may undo it.

        Args:
            first_recent: The id of the oldest reply that any client can still give feedback on.
            first_logged: The id of the oldest reply in the log. Nothing is kept of those before it.
            unlearned: The ids of the replies whose feedback has yet to be learned or reviewed. Those stay.
        """
        self.replies = {
            id: reply
            for id, reply in self.replies.items()
            if id >= first_recent or (id >= first_logged and id in unlearned)
        }
        self.heard = {id: feedback for id, feedback in self.heard.items() if id in self.replies}
        self._learned_in = {id: version for id, version in self._learned_in.items() if id >= first_logged}
        self._set_aside = {id for id in self._set_aside if id >= first_logged}
