"""The replies that users have rejected, as examples, for the losses that make them less likely."""

from collections.abc import Hashable

from strategies.base import Episode
from strategies.example import NO_TARGET, Example
from strategies.learner import Learner


def rejected_rows(learner: Learner, episode: Episode) -> list[Example]:
    """Return an example for each rejected reply of an episode, oldest first.

    A reply that is also a right answer to its query is left out. One that is too long keeps its beginning.
    """
    right: set[tuple[Hashable, tuple[int, ...]]] = {
        (row.key, row.targets) for row in [*episode.errors, *episode.successes]
    }
    rows = [
        learner.encode(feedback.query, feedback.rejected)
        for feedback in episode.feedback
        if feedback.query and feedback.rejected is not None
    ]
    kept = (row for row in rows if NO_TARGET not in row.targets and (row.key, row.targets) not in right)
    return list(dict.fromkeys(kept))
