"""The dialogue task's metrics. docs/dialogue.md defines them."""

import math
from typing import ClassVar

from sim.metrics.base import Evaluation, Metric
from sim.metrics.builtin import Accuracy
from sim.tasks.dialogue.encoding import EncodedPassage

LARGEST_LOSS = 200
"""The largest mean loss of a token. Beyond it, the variance of perplexities would overflow."""


class ChoiceAccuracy(Accuracy):
    """The share of held-out turns in which the true reply is chosen."""

    name = "choice_acc"
    test_set = "dialogue"
    title = "true replies chosen"
    meaning = "turns in which it picks the true reply among others"
    role = "learning"


class Perplexity(Metric):
    """The perplexity of all tokens of its `test_set`."""

    test_set: ClassVar[str]
    unit = ""
    lower_is_better = True

    def compute(self, evaluation: Evaluation) -> float:
        loss = 0.0
        tokens = 0
        for outcome in evaluation.sets[self.test_set]:
            assert isinstance(outcome.sample, EncodedPassage) and outcome.answer.loss is not None
            loss += outcome.answer.loss
            tokens += len(outcome.sample.example.targets)
        return math.exp(min(loss / tokens, LARGEST_LOSS))


class ReplyPerplexity(Perplexity):
    """The perplexity of held-out replies."""

    name = "reply_ppl"
    test_set = "dialogue"
    title = "reply perplexity"
    meaning = "perplexity of replies"
    role = "learning"


class WebPerplexity(Perplexity):
    """The perplexity of held-out web text."""

    name = "web_ppl"
    test_set = "web"
    title = "web-text perplexity"
    meaning = "perplexity of web text"
    role = "forgetting"
