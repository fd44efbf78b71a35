"""f_t(x) = the stored answer of the nearest correction that asks what x does, or f(x) if there is none.

Only corrections whose similarity to x is above τ are looked at. τ is the lowest threshold at which the
nearest one, unchecked, would give a wrong answer to at most `budget` percent of the calibration questions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

import strategies
from strategies import Episode, Example, Strategy
from strategies.lookup import Lookup, are_current
from strategies.matching.entries import Entries
from strategies.matching.names import ENCODER, ModelName
from strategies.matching.sameness import VERIFIER

if TYPE_CHECKING:
    from torch import Tensor

UNCALIBRATED = 0.8
"""The lowest threshold where there are too few calibration questions to show a loss of `budget` points."""
ROUNDING = 1e-4


class Memory(Strategy):
    """A memory of corrections: answer from a stored question that asks the same, and train nothing."""

    name = "memory"
    title = "a memory of corrections"
    asks_base_model = True
    trains_weights = False

    class Options(strategies.Options):
        encoder: ModelName | None = ENCODER
        """The sentence encoder: a hub name, or a folder on every node; null for the model's own features."""
        verify: bool = True
        """Give a stored answer only to a question that asks the same; `false` gives it to any near one."""
        verifier: ModelName = VERIFIER
        """The entailment model that `verify` asks, if there is an `encoder`: a hub name, or such a folder."""
        budget: float = Field(1.0, gt=0, le=100)
        """The percentage of the calibration questions that may get a wrong answer from the memory."""
        least_similarity: float = Field(0.9, ge=0, le=1)
        """The lowest threshold, on the default encoder's scale. At 1, only exact matches are answered."""
        calibration_size: int = Field(1000, ge=1)
        """The most calibration questions that the threshold is set on."""
        rare_words: float = Field(0.0, ge=0, le=1)
        """The share of the similarity that is the overlap of rare words, and not the keys' cosine."""
        relation: float | None = Field(None, ge=-2, le=2)
        """Leave a query to the model if its wording asks for something else, by a score below this."""

        @model_validator(mode="after")
        def _check_relation(self) -> Self:
            if self.relation is not None and self.encoder is None:
                raise ValueError("its `relation` needs an `encoder`. Set both to null")
            return self

    options: Options

    def start(self) -> None:
        options = self.options
        self.lookup = Lookup(
            encoder=options.encoder,
            rare_words=options.rare_words,
            relation=options.relation,
            threshold=1.0,
            entries=Entries(),
            verify=options.verify,
            verifier=options.verifier,
        )
        self.check_keys = self.keys(self.checks) if self.checks else ()
        if options.encoder and options.verify:
            # A verifier that cannot be loaded fails now, and not at a query.
            self.learner.entailment([], options.verifier)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.lookup = self.lookup.with_current_keys(self.learner)
        if self.options.encoder and self.checks:
            first = self.checks[0].question
            if not are_current(state["check_keys"][:1], [first], self.options.encoder, self.learner):
                self.check_keys = self.keys(self.checks)

    @property
    def checks(self) -> Sequence[Example]:
        """The calibration examples that the threshold is set on."""
        return self.calibration[: self.options.calibration_size]

    def after_update(self, episode: Episode) -> None:
        # With late feedback, a right answer can be newer than the correction that it contradicts.
        rows = [*filter(self.contradicts_entry, episode.successes), *episode.errors, *episode.untrainable]
        if rows:
            self.lookup = self.lookup.with_answers(rows, self.keys, self.learner)
            self.lookup = replace(self.lookup, threshold=self.threshold())
            self.learner.record("threshold", self.lookup.threshold)

    def contradicts_entry(self, row: Example) -> bool:
        """Tell whether the memory holds another answer to this row's query."""
        entry = self.lookup.find(row)
        if entry is None:
            return False
        _, _, answer = self.lookup.entries[entry]
        return answer not in (row.answers or [None])

    def policy(self) -> Lookup | None:
        return self.lookup if self.lookup.entries else None

    def keys(self, rows: Sequence[Example]) -> Tensor:
        """Return a key for each row."""
        import torch

        if self.options.encoder:
            return self.learner.embeddings([row.question for row in rows], self.options.encoder)
        return torch.stack([draft.features for draft in self.learner.drafts(rows)])

    def threshold(self) -> float:
        """Return the lowest threshold within the budget, as if each question were in its entry's context."""
        allowed = int(self.options.budget / 100 * len(self.checks) + 1e-9)
        least = max(self.options.least_similarity, 0 if allowed else UNCALIBRATED)
        scale = self.lookup.scale(self.learner)
        pairs = zip(self.checks, self.check_keys, strict=True)
        found = [(row, *self.lookup.ranked(row.question, key, scale=scale)[0]) for row, key in pairs]
        hits = [(row, score, entry) for row, score, entry in found if score > least]
        answers = [self.lookup.entries[entry][2] or "" for _, _, entry in hits]
        right = self.learner.are_right(answers, [row for row, _, _ in hits])
        wrong = [score for (_, score, _), is_right in zip(hits, right, strict=True) if not is_right]
        return max([least, *sorted(wrong, reverse=True)[allowed:]]) + ROUNDING
