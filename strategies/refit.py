"""f_t(x) = argmax_k of w_k·φ(x) + b_k + 2·exp(−n_k/5)·p_0(k|x), fitted again on all feedback at each update.

φ is f_0's embedding beside TF-IDF of n-grams, and w and b are linear support vector machines. f_0's own
probability p_0 speaks for a label until that has n_k examples of its own. b_k follows the label's recent
share of the feedback. docs/classify.md explains each part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field

import strategies
from strategies import Episode, Example, Query, Strategy
from strategies.encodings import ABSTENTION
from strategies.head import Head, Vocabulary
from strategies.svm import fit_svm
from strategies.temperature import CHECKED, Temperature
from strategies.texts import digest, label_key

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor

EMBEDDING_LENGTH = 1.5
TREND_HALF_LIFE = 0.05
"""The share of the examples over which the feature for trends halves."""

Kind = Literal["upstream", "label", "rejection"]


class Refit(Strategy):
    """A refitted head: keep a classifier's encoder, and fit a new head on every label so far."""

    name = "refit"
    title = "a head that is fitted again on all labels so far"
    trains_weights = False
    alone = starts_over = needs_labels = asks_base_model = True
    stores_answers = False

    class Options(strategies.Options):
        cost: float = Field(0.5, gt=0, le=1000)
        """How closely the head fits each example: the machines' C. Lower it if much feedback is mistaken."""
        ngram_weight: float = Field(1.2, gt=0, le=100)
        """The length of the n-grams' vector, where the embedding's is 1.5."""
        ngrams: int = Field(32_768, ge=0)
        """How many of the commonest n-grams the head reads."""
        balance: float = Field(0.5, ge=0, le=1)
        """From 0, where each example weighs the same, to 1, where each label does."""
        trend: float = Field(0.3, ge=0, le=100)
        """How freely a label's bias follows its recent share of the feedback; 0 for not at all."""
        half_life: float | None = Field(None, ge=0.01)
        """The share of the examples over which an example's weight halves with age; null for no ageing."""
        trust: float = Field(5.0, gt=0)
        """The examples of a label with which the deployed model's own probability counts 1/e as much."""
        buffer_size: int = Field(200_000, ge=1)
        """The most examples that are kept. The oldest go first."""

    options: Options

    def start(self) -> None:
        self.texts = self.learner.encodings([])
        self.labels = list(self.texts.labels)
        self.keys: list[str] = []
        """A hash of each text in `texts`, which are oldest first."""
        self.columns: list[int] = []
        """The place in `labels` of the label that each text's feedback names."""
        self.kinds: list[Kind] = []
        self.temperature = Temperature.unfitted()
        self.head: Head | None = None
        self.remember([(row.query, _label_of(row), "upstream") for row in self.upstream])

    def after_update(self, episode: Episode) -> None:
        examples = [*episode.successes, *episode.errors]
        if self.head and examples:  # The head has yet to learn them, so they show how sure it may be.
            self.temperature = self.temperature.after(*self.verdicts(self.head, examples[-CHECKED:]))

        heard = self.heard_in(episode)
        self.remember(heard)
        if heard and self.keys:
            head, temperature = self.fit(), self.temperature
            if self.calibration:
                temperature = temperature.after(*self.verdicts(head, self.calibration[:CHECKED]))
            self.head = replace(head, temperature=temperature.best)

    def policy(self) -> Head | None:
        return self.head

    def heard_in(self, episode: Episode) -> list[tuple[Query, str, Kind]]:
        """Return an episode's labels and bare thumbs-down, oldest first."""
        answered_at: dict[Query | None, int] = {}
        timed: list[tuple[int, Query, str, Kind]] = []
        for place, feedback in enumerate(episode.feedback):
            if feedback.answers is not None:
                answered_at[feedback.query] = place
            elif feedback.query and feedback.rejected:
                unanswerable = replace(self.learner.encode(feedback.query, feedback.rejected), answers=())
                (abstains,) = self.learner.are_right([feedback.rejected], [unanswerable])
                timed.append(
                    (place, feedback.query, ABSTENTION if abstains else feedback.rejected, "rejection")
                )
        for row in [*episode.successes, *episode.errors]:
            timed.append((answered_at.get(row.query, -1), row.query, _label_of(row), "label"))
        return [entry[1:] for entry in sorted(timed, key=lambda entry: entry[0])]

    def verdicts(self, head: Head, rows: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Return a head's scores for some examples, and whether it gets each right."""
        import torch

        scores = head.scores(self.learner.encodings([row.query for row in rows]))
        labels = [label_key(head.labels[column]) for column in scores.argmax(1).tolist()]
        rights = [label_key(_label_of(row)) for row in rows]
        return scores, torch.tensor([label == right for label, right in zip(labels, rights, strict=True)])

    def remember(self, heard: Sequence[tuple[Query, str, Kind]]) -> None:
        """Add texts with their labels, oldest first, and drop what they make outdated."""
        import torch

        columns = {label_key(label): column for column, label in enumerate(self.labels)}
        for _, label, kind in heard:
            if kind != "rejection" and label_key(label) not in columns:
                columns[label_key(label)] = len(self.labels)
                self.labels.append(label)
        heard = [(query, label, kind) for query, label, kind in heard if label_key(label) in columns]
        self.texts = self.texts.joined(self.learner.encodings([query for query, _, _ in heard]))
        self.keys += [digest(query.question) for query, _, _ in heard]
        self.columns += [columns[label_key(label)] for _, label, _ in heard]
        self.kinds += [kind for _, _, kind in heard]

        kept = self.current()[-self.options.buffer_size :]
        if len(kept) < len(self.keys):
            self.texts = self.texts.where(torch.isin(torch.arange(len(self.keys)), torch.tensor(kept)))
            self.keys = [self.keys[place] for place in kept]
            self.columns = [self.columns[place] for place in kept]
            self.kinds = [self.kinds[place] for place in kept]

    def current(self) -> list[int]:
        """Return the places of the entries whose text got no later label, and whose label no rejection."""
        labelled: set[str] = set()
        rejected: set[tuple[str, int]] = set()
        places = []
        for place in reversed(range(len(self.keys))):
            key, column = self.keys[place], self.columns[place]
            if key not in labelled and (key, column) not in rejected:
                places.append(place)
            if self.kinds[place] == "rejection":
                rejected.add((key, column))
            else:
                labelled.add(key)
        return places[::-1]

    def fit(self) -> Head:
        """Return a head that is fitted to all that is remembered."""
        import torch
        from torch.nn.functional import one_hot

        options, texts = self.options, self.texts
        columns = torch.tensor(self.columns)
        is_rejection = torch.tensor([kind == "rejection" for kind in self.kinds])
        is_upstream = torch.tensor([kind == "upstream" for kind in self.kinds])
        named = one_hot(columns, len(self.labels)).float()  # [texts, labels]
        signs = torch.where(is_rejection[:, None], -named, 2 * named - 1)
        counts = columns[~is_rejection].bincount(minlength=len(self.labels))

        ages = torch.arange(len(texts)).flip(0) / len(texts)
        costs = counts[columns].clamp(min=1).float() ** -options.balance
        if options.half_life:
            costs *= 0.5 ** (ages / options.half_life)
        # It is `trend` for the newest examples, and so for every query to come.
        recency = options.trend * 0.5 ** (ages / TREND_HALF_LIFE) * ~is_upstream
        dense = torch.column_stack([torch.ones(len(texts)), recency, EMBEDDING_LENGTH * texts.embeddings])
        last_places = torch.tensor(list({key: place for place, key in enumerate(self.keys)}.values()))
        vocabulary = Vocabulary.of(
            texts.where(torch.isin(torch.arange(len(texts)), last_places)), options.ngrams
        )
        features = vocabulary.features(texts, dense, options.ngram_weight)

        trust = 2 * (-counts[: len(texts.labels)] / options.trust).exp()
        offsets = -torch.ones_like(signs)
        offsets[:, : len(trust)] += trust * texts.probabilities

        start = self.last_weights(vocabulary, features.width)
        self.solution = fit_svm(features, signs, options.cost * costs / costs.mean(), offsets, start)
        constant, trend, embedding, ngrams = self.solution.split(
            [1, 1, texts.embeddings.shape[1], len(vocabulary.ngrams)]
        )
        return Head(
            labels=tuple(self.labels),
            vocabulary=vocabulary,
            weights=torch.cat([EMBEDDING_LENGTH * embedding, options.ngram_weight * ngrams]),
            biases=(constant + options.trend * trend - 1)[0],
            trust=trust,
        )

    def last_weights(self, vocabulary: Vocabulary, width: int) -> Tensor | None:
        """Return the last solution, laid out for this vocabulary and the present labels."""
        if self.head is None:
            return None
        dense, labels = width - len(vocabulary.ngrams), len(self.head.labels)
        is_known, places = self.head.vocabulary.find(vocabulary.ngrams)
        start = self.solution.new_zeros(width, len(self.labels))
        start[:dense, :labels] = self.solution[:dense]
        start[dense:, :labels][is_known] = self.solution[dense:][places]
        return start


def _label_of(row: Example) -> str:
    return row.answers[0].strip() if row.answers else ABSTENTION
