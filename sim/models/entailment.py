"""Whether one text follows from another, by a cross-encoder trained on natural language inference."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.models.anatomy import usable_positions
from sim.models.loading import open_pretrained

MOST_TOKENS = 512
MOST_CACHED = 20_000


class EntailmentModel:
    """A classifier of pairs of texts on the CPU, one of whose labels is `entailment`.

    Args:
        name: A hub name, or the absolute path of a folder.
    """

    def __init__(self, name: str) -> None:
        source = open_pretrained(
            ModelConfig(name=name, max_input_tokens=8), AutoModelForSequenceClassification
        )
        labels = {label.casefold(): index for index, label in source.architecture.id2label.items()}
        if "entailment" not in labels:
            raise InputError(
                f"model.name={name} has no label `entailment`. Its labels are {', '.join(labels)}."
            )
        self._label = labels["entailment"]
        self._tokenizer = source.tokenizer
        self._limit = min(MOST_TOKENS, usable_positions(source.architecture) or MOST_TOKENS)
        self._model = source.load_model().eval()
        self._cached: dict[tuple[str, str], float] = {}

    def probabilities(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the probability that each pair's first text entails its second; 0 if it cannot read both."""
        if len(self._cached) > MOST_CACHED:
            self._cached = {}
        cached = self._cached
        for pair in pairs:
            if pair not in cached:
                cached[pair] = self._probability(*pair)
        return [cached[pair] for pair in pairs]

    def _probability(self, premise: str, hypothesis: str) -> float:
        # Each pair goes through alone, so that a verdict does not depend on a batch.
        inputs = self._tokenizer(
            premise, hypothesis, return_tensors="pt", split_special_tokens=True, verbose=False
        )
        ids = inputs["input_ids"][0].tolist()
        if len(ids) > self._limit or self._tokenizer.unk_token_id in ids:
            return 0.0
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return self._model(**inputs).logits[0].softmax(dim=0)[self._label].item()
