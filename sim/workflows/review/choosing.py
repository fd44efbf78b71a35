"""Which of a log's queries to review: a random part, likely mistakes in the feedback, and the least sure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

import torch
from torch import Tensor

from sim.core.samples import Sample
from sim.scorers.normalise import normalise_label
from strategies.svm import Features, fit_svm

Reason = Literal["random", "likely mistake", "unsure"]
RANDOM_SHARE, MOST_MISTAKES_SHARE = 0.25, 0.25
MOST_RANKED = 20_000
"""Only this many of the latest queries are ranked. The random part is from all."""
MOST_LABELS = 1024
FOLDS = 5
COST, UNJUDGED_COST = 2.0, 0.2
"""How closely the head fits a label, and a logged reply that nobody judged."""
LEAST_DOUBT = 0.8
"""How far the head's score must speak against some feedback. It gives about 1 to right and −1 to wrong."""


@dataclass(frozen=True)
class Doubts:
    """What a head makes of each query that it was not fitted on."""

    against_feedback: Tensor
    """How strongly it contradicts the query's feedback. It is −inf without any."""
    sureness: Tensor
    """The gap between its two best answers. It is inf where the right answer is known."""


def choose(
    log: Sequence[Sample], count: int, embed: Callable[[Sequence[str]], Tensor], seed: int = 0
) -> list[tuple[Sample, Reason]]:
    """Return up to `count` queries, shuffled, so that a sheet which is half filled in has some of each kind.

    Args:
        log: The queries, oldest first, with their logged replies and their feedback.
        count: How many to choose.
        embed: Gives a row of length 1 for each text.
        seed: Fixes the random part.
    """
    rng = Random(seed)
    unaudited = [sample for sample in log if not sample.is_audited]
    audited = rng.sample(unaudited, min(len(unaudited), round(RANDOM_SHARE * count)))
    chosen: list[tuple[Sample, Reason]] = [(sample, "random") for sample in audited]
    taken = {sample.input_key for sample in audited}
    ranked = log[-MOST_RANKED:]
    doubts = _of_labels(ranked, embed) if _has_labels(ranked) else _of_free_text(ranked, embed)

    def take(reason: Reason, priorities: Tensor, least: float, most: int) -> None:
        end = min(count, len(chosen) + most)
        for place in priorities.argsort(descending=True, stable=True).tolist():
            if len(chosen) >= end or priorities[place] <= least:
                return
            if ranked[place].input_key not in taken:
                taken.add(ranked[place].input_key)
                chosen.append((ranked[place], reason))

    take("likely mistake", doubts.against_feedback, LEAST_DOUBT, round(MOST_MISTAKES_SHARE * count))
    take("unsure", -doubts.sureness, -torch.inf, count)
    rng.shuffle(chosen)
    return chosen


def _named(sample: Sample) -> list[str]:
    return [normalise_label(text) for text in (*sample.answers, sample.logged, sample.rejected) if text]


def _has_labels(log: Sequence[Sample]) -> bool:
    named = [set(_named(sample)) for sample in log]
    labels = set().union(*named)
    return 2 <= len(labels) <= min(MOST_LABELS, sum(map(bool, named)) / 2)


def _of_labels(log: Sequence[Sample], embed: Callable[[Sequence[str]], Tensor]) -> Doubts:
    """Fit a head on the labels, the thumbs-down and, with less weight, the replies that nobody judged."""
    labels = sorted({label for sample in log for label in _named(sample)})
    columns = {label: column for column, label in enumerate(labels)}
    signs, costs = torch.zeros(len(log), len(columns)), torch.full((len(log),), COST)
    for row, sample in enumerate(log):
        if sample.judged:
            signs[row] = -1
            signs[row, [columns[normalise_label(answer)] for answer in sample.answers]] = 1
        elif sample.rejected:
            signs[row, columns[normalise_label(sample.rejected)]] = -1
        elif sample.logged:
            signs[row], costs[row] = -1, UNJUDGED_COST
            signs[row, columns[normalise_label(sample.logged)]] = 1
    scores = _held_out_scores(embed([sample.question for sample in log]), signs, costs, offset=-1.0)

    is_judged = torch.tensor([sample.judged for sample in log])
    is_disliked = torch.tensor([bool(sample.rejected) and not sample.judged for sample in log])
    best_denied = scores.masked_fill(signs != -1, -torch.inf).amax(1)
    best_allowed = scores.masked_fill(signs == -1, -torch.inf).amax(1).clamp(min=-1)
    possible = scores.masked_fill(is_disliked[:, None] & (signs == -1), -1)
    first, second = possible.topk(2).values.T
    return Doubts(
        against_feedback=(best_denied - best_allowed).where(is_judged | is_disliked, -torch.inf),
        sureness=(first - second).masked_fill(is_judged, torch.inf),
    )


def _of_free_text(log: Sequence[Sample], embed: Callable[[Sequence[str]], Tensor]) -> Doubts:
    """Fit a head that tells liked replies from rejected ones, by the query, the reply and its length."""
    replies = [sample.logged or "" for sample in log]
    lengths = torch.tensor([len(reply) for reply in replies]).log1p()
    features = torch.column_stack(
        [embed([sample.question for sample in log]), embed(replies), lengths - lengths.mean()]
    )
    liked = torch.tensor([sample.logged in sample.answers for sample in log])
    disliked = torch.tensor([bool(sample.logged) and sample.rejected == sample.logged for sample in log])
    signs = liked.float() - disliked.float()
    scores = _held_out_scores(features, signs[:, None], torch.full((len(log),), COST), offset=0.0)[:, 0]
    is_judged = torch.tensor([sample.judged for sample in log])
    return Doubts(
        against_feedback=(-signs * scores).where(signs != 0, -torch.inf),
        sureness=scores.abs().masked_fill(is_judged, torch.inf),
    )


def _held_out_scores(features: Tensor, signs: Tensor, costs: Tensor, offset: float) -> Tensor:
    """Return each row's scores under a head that was fitted on the other folds."""
    dense = torch.column_stack([torch.ones(len(features)), features])
    scores, folds = torch.empty_like(signs), torch.arange(len(dense)) % FOLDS
    for fold in range(FOLDS):
        seen = folds != fold
        offsets = torch.full_like(signs[seen], offset)
        weights = fit_svm(Features.of_dense(dense[seen]), signs[seen], costs[seen], offsets)
        scores[~seen] = offset + dense[~seen] @ weights
    return scores
