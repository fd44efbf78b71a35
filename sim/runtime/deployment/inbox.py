"""The replies that feedback may still come for, and what has become of their feedback."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

from sim.core.samples import Reply, Unfinished
from sim.results.storage.activity import MOST_SET_ASIDE, QUOTED_CHARACTERS
from sim.runtime.deployment.schedule import Pending
from strategies import Feedback
from strategies.feedback import interpret


class Inbox:
    """A deployment's replies, and the feedback that has come for them in the present episode.

    Args:
        one_message_each: Whether the callers promise exactly one message on each reply, if only that no
            feedback will come. Otherwise most replies get none, and some get several.
    """

    def __init__(self, one_message_each: bool) -> None:
        self._one_message_each = one_message_each
        self.replies: dict[int, Reply] = {}
        self.aliases: dict[str, int] = {}
        """The ids of the replies that were streamed."""
        self.arrived: dict[int, Pending] = {}
        self.heard: dict[int, Feedback] = {}
        """The newest feedback on each reply, as it was sent."""
        self.held: dict[int, Feedback] = {}
        """The last feedback on each reply that had to wait for the admin, whether or not it still does."""
        self.surplus = 0
        """How many more entries `take` has returned than there have been replies."""
        self._new: list[int] = []
        self._learned_in: dict[int, tuple[int, ...]] = {}
        """The versions that learned each reply's feedback. After a restore, there can be several."""
        self._set_aside: set[int] = set()

    def add(self, reply: Reply) -> None:
        """Take in a reply of the present episode."""
        self.recall(reply)
        self._new.append(reply.id)

    def recall(self, reply: Reply) -> None:
        """Take in a reply of an earlier episode."""
        self.replies[reply.id] = reply
        if reply.alias:
            self.aliases[reply.alias] = reply.id

    def takes(self, feedback: Feedback) -> bool:
        """Tell whether its reply can still get this feedback."""
        return feedback.id in self.replies and (self._one_message_each or not feedback.is_empty)

    def put(self, sent: Feedback, entry: Pending) -> None:
        """Take in feedback that it `takes`, with what an update is to get of it."""
        self.arrived[sent.id] = entry
        if self._one_message_each:
            del self.replies[sent.id]
        else:
            self.remember(sent)

    def take(self) -> list[Pending]:
        """End the episode, and return its feedback in the order of the replies.

        Empty entries stand in for messages that nobody promised, so that triggers see about one a reply.
        """
        arrived, new = self.arrived, self._new
        self.arrived, self._new = {}, []
        if not self._one_message_each:
            self.surplus += len(arrived) - len(new)
            silent = [id for id in new if id not in arrived][: max(0, -self.surplus)]
            arrived |= {id: Pending(Feedback(id)) for id in silent}
            self.surplus += len(silent)
        return [arrived[id] for id in sorted(arrived)]

    def teaches(self, feedback: Feedback) -> bool:
        """Tell whether it gives a right answer, as a correction does, or a thumbs-up on a whole reply."""
        text = self.replies[feedback.id].answer.text
        return (
            interpret(replace(feedback, reply=text, is_cut=isinstance(text, Unfinished))).answers is not None
        )

    def with_earlier(self, feedback: Feedback, is_held: bool) -> Feedback:
        """Return feedback joined to the last on its reply, since forms send a comment apart.

        That is the one which `is_held`, or else the one that was taken, unless it has been set aside since.
        """
        earlier = (self.held if is_held else self.heard).get(feedback.id)
        if earlier is None or (feedback.id in self._set_aside and not is_held):
            return feedback
        is_corrected = earlier.answers is not None and feedback.answers is None and not feedback.correct
        if feedback.comment and (feedback.is_only_a_comment or is_corrected):
            return replace(earlier, comment=feedback.comment, time=feedback.time)
        return replace(feedback, comment=feedback.comment or earlier.comment)

    def is_repeat(self, feedback: Feedback) -> bool:
        """Tell whether it adds nothing to the newest feedback on its reply.

        Feedback that teaches nothing erases no right answer. What was set aside counts if it is sent again.
        """
        earlier = self.heard.get(feedback.id)
        if earlier is None:
            return False
        if earlier.answers is not None and not self.teaches(feedback):
            return True
        is_same = replace(feedback, time=None) == replace(earlier, time=None)
        return is_same and feedback.id not in self._set_aside

    def remember(self, feedback: Feedback) -> None:
        """Note that this feedback has been taken."""
        earlier, self.heard[feedback.id] = self.heard.get(feedback.id), feedback
        if earlier is None or _meaning(earlier) != _meaning(feedback):
            self._learned_in.pop(feedback.id, None)
        self._set_aside.discard(feedback.id)

    def note_learned(self, ids: Iterable[int], version: int) -> None:
        """Note that this version has learned the feedback on these replies, which its parent had not."""
        self._learned_in |= {id: (*self._learned_in.get(id, ()), version) for id in ids}

    def note_set_aside(self, ids: Iterable[int]) -> None:
        """Note that no update gets the feedback on these replies."""
        self._set_aside.update(ids)

    def learned_by(self, versions: Container[int]) -> list[int]:
        """Return the ids of the replies whose newest feedback went into one of these versions."""
        learned = self._learned_in.copy()  # A local server asks from its training thread.
        return sorted(id for id, numbers in learned.items() if any(number in versions for number in numbers))

    def quote(self, id: int) -> dict[str, str]:
        """Return the beginnings of a reply and its question, and any names that go with it."""
        reply = self.replies[id]
        return {
            "question": reply.query.question[:QUOTED_CHARACTERS],
            "reply": reply.answer.text[:QUOTED_CHARACTERS],
            **{name: value for name in ("user", "alias") if (value := getattr(reply, name))},
        }

    def for_review(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        """Quote the latest of the feedback on these replies, so that an admin can send it again."""
        return [
            {"id": id, **self.quote(id), "answers": self.heard[id].answers}
            for id in ids[-MOST_SET_ASIDE:]
            if id in self.replies and id in self.heard and self.teaches(self.heard[id])
        ]

    def drop(self, ids: Container[int]) -> None:
        """Forget these replies, and what was said of them."""
        self.replies = {id: reply for id, reply in self.replies.items() if id not in ids}
        self.aliases = {alias: id for alias, id in self.aliases.items() if id in self.replies}
        self.heard = {id: feedback for id, feedback in self.heard.items() if id in self.replies}
        self.held = {id: feedback for id, feedback in self.held.items() if id in self.replies}

    def expire(self, first_recent: int, first_logged: int, unlearned: Container[int]) -> None:
        """Forget old replies, but not which version learned their feedback, since a restore may undo it.

        Args:
            first_recent: The id of the oldest reply that any client can still give feedback on.
            first_logged: The id of the oldest reply in the log. Nothing is kept of those before it.
            unlearned: The ids of the replies whose feedback has yet to be learned or reviewed. Those stay.
        """
        self.drop(
            {id for id in self.replies if id < first_recent and (id < first_logged or id not in unlearned)}
        )
        self._learned_in = {id: numbers for id, numbers in self._learned_in.items() if id >= first_logged}
        self._set_aside = {id for id in self._set_aside if id >= first_logged}


def _meaning(feedback: Feedback) -> object:
    return feedback.correct if feedback.answers is None else feedback.answers
