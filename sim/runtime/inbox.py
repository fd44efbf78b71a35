"""The replies that feedback may still come for, and the feedback that has come in the present episode."""

from dataclasses import dataclass

from sim.core.samples import Feedback, Reply
from sim.runtime.schedule import Judged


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

    def is_news(self, feedback: Feedback) -> bool:
        """Tell whether this feedback is to be taken, and is not a repeat."""
        return feedback.id in self.replies

    def has_heard(self, id: int) -> bool:
        """Tell whether further feedback on this reply would replace some."""
        return False

    def put(self, feedback: Feedback, judged: Judged) -> None:
        """Take in feedback that `is_news`, with what it amounts to."""
        self.arrived[feedback.id] = judged
        del self.replies[feedback.id]

    def take(self) -> list[Judged]:
        """End the episode, and return its feedback in the order of the replies."""
        arrived, self.arrived = self.arrived, {}
        return [arrived[id] for id in sorted(arrived)]


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the newest feedback on a reply said."""

    answers: tuple[str, ...] | None
    correct: bool | None


class LiveInbox(Inbox):
    """The inbox of live traffic, in which most replies get no feedback, and some get it more than once."""

    def __init__(self) -> None:
        super().__init__()
        self.heard: dict[int, Verdict] = {}
        self._new: list[int] = []

    def add(self, reply: Reply) -> None:
        super().add(reply)
        self._new.append(reply.id)

    def is_news(self, feedback: Feedback) -> bool:
        """Take what differs from the newest feedback. A bare thumb down does not erase a right answer."""
        earlier = self.heard.get(feedback.id, Verdict(None, None))
        says_something = feedback.answers is not None or feedback.correct or earlier.answers is None
        is_new = Verdict(feedback.answers, feedback.correct) not in (earlier, Verdict(None, None))
        return super().is_news(feedback) and says_something and is_new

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
        self.heard[feedback.id] = Verdict(feedback.answers, feedback.correct)

    def take(self) -> list[Judged]:
        """Fill the feedback up with unjudged entries, so that triggers see about one entry for each reply."""
        self.surplus += len(self.arrived) - len(self._new)
        unjudged = [id for id in self._new if id not in self.arrived][: max(0, -self.surplus)]
        self.arrived |= dict.fromkeys(unjudged, Judged(None))
        self.surplus, self._new = self.surplus + len(unjudged), []
        return super().take()

    def expire(self, first: int) -> None:
        """Forget the replies before the one with the id `first`."""
        self.replies = {id: reply for id, reply in self.replies.items() if id >= first}
        self.heard = {id: verdict for id, verdict in self.heard.items() if id >= first}
