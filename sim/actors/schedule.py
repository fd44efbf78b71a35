"""The server's decision: when to update, and on what."""

from collections.abc import Sequence

from cluster.plugins import blaming
from sim.actors.messages import Backlog, Feedback
from sim.config.recipe import Recipe
from sim.tasks.base import ModelTask
from strategies import Episode, Example


class Schedule:
    def __init__(self, recipe: Recipe, task: ModelTask, backlog: Backlog) -> None:
        self.backlog, self._task = backlog, task
        self._episodes, self._updates_once = recipe.config.stream.episodes, recipe.updates_once
        self._lag, self._retries = recipe.lag, recipe.config.gate.retries
        self._labels = self._waiting_labels()
        self._classes = [trigger for trigger, _ in recipe.triggers.values()]
        with blaming(self._classes, "trigger"):
            self._triggers = [trigger(options) for trigger, options in recipe.triggers.values()]
            self._reset()
            for seen, was_reset in backlog.journal:
                self._observe(seen)
                if was_reset:
                    self._reset()

    def hear(self, episode: int, feedback: Sequence[Feedback | None], ranks_are_free: bool) -> None:
        """Take the feedback that has arrived. If an update is due, it is then in `backlog.decided`."""
        backlog = self.backlog
        for entry in filter(None, feedback):
            row = self._task.lesson(entry.query, entry.answers, entry.scorer)
            self._supersede(row)
            if self._task.can_learn(row):
                (backlog.successes if entry.correct else backlog.errors).append(row)
        seen = "".join("1" if entry and not entry.correct else "0" for entry in feedback)
        with blaming(self._classes, "trigger"):
            self._observe(seen)
            if is_due := ranks_are_free and self._is_due(episode):
                backlog.unreleased.append(Episode(episode, backlog.errors, backlog.successes))
                backlog.errors, backlog.successes = [], []
                backlog.decided = Episode(
                    episode,
                    [row for each in backlog.unreleased for row in each.errors],
                    [row for each in backlog.unreleased for row in each.successes],
                )
                self._reset()
        backlog.journal.append((seen, is_due))

    def settle(self, refused: bool) -> int:
        """End an update, and return how many refused ones it had the feedback of."""
        unreleased = self.backlog.unreleased
        self.backlog.unreleased = unreleased[max(0, len(unreleased) - self._retries) :] if refused else []
        self._labels = self._waiting_labels()
        return max(0, len(unreleased) - 1)

    def _supersede(self, row: Example) -> None:
        """Drop the waiting feedback that `row` contradicts. A dialogue's turn has many right replies."""
        backlog = self.backlog

        def kept(rows: Sequence[Example]) -> list[Example]:
            return [old for old in rows if old.inputs != row.inputs]

        if row.question and self._labels.get(row.inputs, row.answers) != row.answers:
            backlog.errors, backlog.successes = kept(backlog.errors), kept(backlog.successes)
            backlog.unreleased = [
                Episode(each.number, kept(each.errors), kept(each.successes)) for each in backlog.unreleased
            ]
        self._labels[row.inputs] = row.answers

    def _waiting_labels(self) -> dict[tuple[int, ...], tuple[str, ...]]:
        groups: list[Episode | Backlog] = [*self.backlog.unreleased, self.backlog]
        return {row.inputs: row.answers for each in groups for row in (*each.errors, *each.successes)}

    def _is_due(self, episode: int) -> bool:
        if self._updates_once:
            return episode == self._episodes
        would_end_in_time = episode + self._lag <= self._episodes
        has_feedback = self._saw_error or bool(self.backlog.successes)
        return would_end_in_time and has_feedback and any(trigger.is_due() for trigger in self._triggers)

    def _observe(self, seen: str) -> None:
        self._saw_error |= "1" in seen
        for trigger in self._triggers:
            trigger.observe([flag == "1" for flag in seen])

    def _reset(self) -> None:
        self._saw_error: bool = False
        for trigger in self._triggers:
            trigger.reset()
