"""Feedback as a deployment gets it: partial, and sometimes wrong."""

from collections.abc import Sequence
from random import Random

from sim.actors.messages import Feedback, Query
from sim.config.schema import Config
from sim.data.records import Item
from sim.tasks.scoring import is_correct


class Reporters:
    """The people who label answers. Their luck goes by a query's place, so all strategies share it."""

    def __init__(self, stream: Sequence[Sequence[Item]], config: Config) -> None:
        self._rules, self._seed, self._abstention = config.feedback, config.seed, config.model.abstention
        self._labels = [item.answers for items in stream for item in items if item.judged]
        self._distinct = list(dict.fromkeys(self._labels))

    def report(self, item: Item, prediction: str, episode: int, place: int) -> Feedback | None:
        rng = Random(f"{self._seed}/feedback/{episode}/{place}")
        is_reported, is_mislabelled = rng.random() < self._rules.share, rng.random() < self._rules.wrong
        if not (item.judged and is_reported):
            return None
        label = self._other_label(item, rng) if is_mislabelled else item.answers
        correct = is_correct(prediction, label, self._abstention, item.scorer)
        return Feedback(Query(item.question, item.context), label, correct, item.scorer)

    def _other_label(self, item: Item, rng: Random) -> tuple[str, ...]:
        """That of a random query, unless it is right for this one too."""

        def is_wrong(label: tuple[str, ...]) -> bool:
            text = label[0] if label else self._abstention
            return not is_correct(text, item.answers, self._abstention, item.scorer)

        if not any(map(is_wrong, self._distinct)):
            return item.answers
        while not is_wrong(label := rng.choice(self._labels)):
            pass
        return label
