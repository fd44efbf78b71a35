"""f_t(x) = f_0(the corrections, liked replies and comments of the queries nearest to x, and then x).

Nearness is the cosine between a sentence encoder's embeddings of the questions. No weight is trained, so it
also runs on a model behind an endpoint.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from pydantic import Field

import strategies
from strategies import Answer, Episode, Feedback, Query, Responder, ServedModel, Shot, Strategy
from strategies.matching.names import ENCODER, ModelName
from strategies.state import savable
from strategies.texts import digest, folded

if TYPE_CHECKING:
    from torch import Tensor

ABSTENTION = ""
"""The stored answer of a query that has none."""
CANDIDATES_A_SHOT = 4
"""For each shot, this many of the nearest entries are tried, since some do not fit the budget."""


class Entry(NamedTuple):
    """What is known of one query."""

    question: str
    context: str
    scope: str
    """A hash of its system prompt. It is shown only to queries with the same."""
    answer: str | None
    comment: str


@savable
@dataclass(frozen=True)
class FewShotPrompter(Responder):
    """A responder that puts its nearest entries into each prompt."""

    passes_answers_on: ClassVar[bool] = True

    encoder: str
    count: int
    tokens: int
    least_similarity: float
    entries: dict[str, tuple[str, str, str, str | None, str]]
    """The fields of each `Entry`, under the hash of its query, the oldest first."""
    keys: Tensor
    """The embedding of each entry's question, in that order."""

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        entries = [Entry(*fields) for fields in self.entries.values()]
        similarities = model.embeddings([query.question for query in queries], self.encoder) @ self.keys.T
        prompted = []
        for query, cosines in zip(queries, similarities, strict=True):
            scope, near = _scope(query), (cosines >= self.least_similarity).sum()
            ranked = (
                entries[place] for place in cosines.argsort(descending=True, stable=True)[:near].tolist()
            )
            candidates = [entry for entry in ranked if entry.scope == scope]
            prompted.append(self._with_shots(query, candidates[: self.count * CANDIDATES_A_SHOT], model))
        return model.answer(prompted)

    def without(self, query: Query) -> Self:
        if _identity(query) not in self.entries:
            return self
        kept = [place for place, key in enumerate(self.entries) if key != _identity(query)]
        entries = {key: fields for key, fields in self.entries.items() if key != _identity(query)}
        return replace(self, entries=entries, keys=self.keys[kept])

    def _with_shots(self, query: Query, nearest: Sequence[Entry], model: ServedModel) -> Query:
        """Return the query with as many of these entries as fit the budget, the nearest last."""
        most_tokens, examples = model.prompt_tokens(query) + self.tokens, 0
        for entry in nearest:
            answer = model.abstention if entry.answer == ABSTENTION else entry.answer
            shot = Shot(entry.question, entry.context, answer, entry.comment)
            longer = replace(query, shots=(shot, *query.shots))
            if model.prompt_tokens(longer) <= most_tokens:
                query, examples = longer, examples + (answer is not None)
            if examples == self.count:
                break
        return query


class FewShot(Strategy):
    """Few-shot prompting: put the feedback on similar queries into the prompt, and train nothing."""

    name = "few_shot"
    title = "past feedback in the prompt"
    trains_weights = stores_answers = False
    needs_prompts = True

    class Options(strategies.Options):
        count: int = Field(4, ge=1, le=100)
        """The most examples in a prompt; at most 100."""
        tokens: int = Field(512, ge=1)
        """The most tokens that examples and comments add to a prompt, on top of `model.max_input_tokens`."""
        least_similarity: float = Field(0.3, ge=-1, le=1)
        """The lowest cosine of a stored question that is shown. A query with none so near gets none."""
        comments: bool = True
        """Also show what users wrote about the replies to those questions."""
        encoder: ModelName = ENCODER
        """The sentence encoder: a hub name, or a folder on every node."""
        buffer_size: int = Field(4096, ge=1)
        """The most queries whose feedback is kept. The oldest go first."""

    options: Options

    def start(self) -> None:
        options = self.options
        no_keys = self.learner.embeddings(["?"], options.encoder)[:0]  # A missing encoder fails now.
        self.prompter = FewShotPrompter(
            options.encoder, options.count, options.tokens, options.least_similarity, {}, no_keys
        )

    def after_update(self, episode: Episode) -> None:
        import torch

        entries = dict(self.prompter.entries)
        for feedback in episode.feedback:
            if feedback.query:
                earlier = entries.pop(_identity(feedback.query), None)
                entry = self._entry(feedback.query, feedback, Entry(*earlier) if earlier else None)
                if entry.answer is not None or entry.comment:
                    entries[_identity(feedback.query)] = (*entry,)
        entries = dict(list(entries.items())[-self.options.buffer_size :])

        keys = dict(zip(self.prompter.entries, self.prompter.keys, strict=True))
        if new := [key for key in entries if key not in keys]:
            questions = [Entry(*entries[key]).question for key in new]
            keys |= zip(new, self.learner.embeddings(questions, self.options.encoder), strict=True)
        stacked = torch.stack([keys[key] for key in entries]) if entries else self.prompter.keys[:0]
        self.prompter = replace(self.prompter, entries=entries, keys=stacked)

    def policy(self) -> FewShotPrompter | None:
        return self.prompter if self.prompter.entries else None

    def _entry(self, query: Query, feedback: Feedback, earlier: Entry | None) -> Entry:
        """Return what is known of a query after some feedback on it."""
        answer, comment = (earlier.answer, earlier.comment) if earlier else (None, "")
        if feedback.answers is not None:
            answer = feedback.answers[0] if feedback.answers else ABSTENTION
        elif feedback.rejected == answer:
            answer = None
        if sum(message["role"] != "system" for message in query.messages) > 1:
            answer = None  # It answers earlier turns, which an example would not show.
        if self.options.comments and feedback.comment:
            comment = feedback.comment
        return Entry(query.question, "" if query.chat else query.context, _scope(query), answer, comment)


def _identity(query: Query) -> str:
    return digest(f"{folded(query.question)} {digest(query.context)} {query.uncut}")


def _scope(query: Query) -> str:
    return digest(" ".join(turn["content"] for turn in query.messages if turn["role"] == "system"))
