"""A strategy that trains nothing: `evolvesim run strategy=examples/my_responder.py:Corrections`."""

from collections.abc import Sequence
from dataclasses import dataclass

from strategies import Answer, Episode, Query, Responder, ServedModel, Strategy


@dataclass
class Lookup(Responder):
    """Answer a query that has been corrected with its correction, and leave the others to the model."""

    corrections: dict[tuple[str, str], tuple[str, ...]]

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        found = [self.corrections.get((query.question, query.context)) for query in queries]
        unknown = [query for query, right in zip(queries, found, strict=True) if right is None]
        from_model = iter(model.answer(unknown))
        answers = []
        for right in found:
            if right is None:
                answers.append(next(from_model))
            else:  # A correction without an answer says to abstain.
                answers.append(Answer(right[0] if right else model.abstention))
        return answers


class Corrections(Strategy):
    """Remember the right answer to every error, word for word."""

    trains_weights = False

    def start(self) -> None:
        self.corrections: dict[tuple[str, str], tuple[str, ...]] = {}

    def after_update(self, episode: Episode) -> None:
        self.corrections |= {(row.question, row.context): row.answers for row in episode.errors}
        self.learner.record("corrections", len(self.corrections))

    def policy(self) -> Responder | None:
        return Lookup(self.corrections) if self.corrections else None
