"""The server's decision: when to update, and on what."""

from collections.abc import Sequence

from cluster.plugins import blaming
from sim.actors.messages import Backlog, Feedback
from sim.config.recipe import Recipe
from sim.tasks.base import ModelTask
from strategies import Episode


class Schedule:
    def __init__(self, recipe: Recipe, task: ModelTask, backlog: Backlog) -> None:
        self.backlog, self._task = backlog, task
        self._episodes, self._updates_once = recipe.config.stream.episodes, recipe.updates_once
        self._lag = recipe.lag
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
            lessons = backlog.successes if entry.correct else backlog.errors
            lessons.append(self._task.lesson(entry.query, entry.answers))
        seen = "".join("1" if entry and not entry.correct else "0" for entry in feedback)
        with blaming(self._classes, "trigger"):
            self._observe(seen)
            if is_due := ranks_are_free and self._is_due(episode):
                backlog.decided = Episode(episode, backlog.errors, backlog.successes)
                backlog.errors, backlog.successes = [], []
                self._reset()
        backlog.journal.append((seen, is_due))

    def _is_due(self, episode: int) -> bool:
        if self._updates_once:
            return episode == self._episodes
        would_end_in_time = episode + self._lag <= self._episodes
        has_feedback = bool(self.backlog.errors or self.backlog.successes)
        return would_end_in_time and has_feedback and any(trigger.is_due() for trigger in self._triggers)

    def _observe(self, seen: str) -> None:
        for trigger in self._triggers:
            trigger.observe([flag == "1" for flag in seen])

    def _reset(self) -> None:
        for trigger in self._triggers:
            trigger.reset()
