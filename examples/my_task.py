"""A text classifier, with a scorer and a metric of its own. examples/tickets.yaml runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field
from torch import tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification

import sim
import strategies
from strategies import Example, Output


class Tickets(sim.Task):
    """Sort a support ticket's `text` under a `label` such as `billing/refund`."""

    class Options(strategies.Options):
        labels: list[str] = Field(min_length=2)
        """Every label, in the order of the model's outputs."""

    columns = ("text", "label")

    def parse(self, record: Mapping[str, Any]) -> sim.Sample:
        if record["label"] and record["label"] not in self.options.labels:
            raise ValueError(f"the label {record['label']!r} is not in tickets.labels")
        return sim.Sample(record["text"], answers=(record["label"],))

    def open_model(self) -> Any:
        heads, labels = ("classifier.", "pre_classifier."), dict(enumerate(self.options.labels))
        return sim.open_pretrained(
            self.config.model, AutoModelForSequenceClassification, heads, id2label=labels
        )

    def encode_answer(self, answer: str) -> list[int]:
        return [self.options.labels.index(answer)]

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        result = model(
            **self.pretrained.batch([row.inputs for row in rows], model), output_hidden_states=True
        )
        labels = tensor([row.targets[0] for row in rows], device=model.device)
        losses = cross_entropy(result.logits, labels, reduction="none", label_smoothing=label_smoothing)
        return list(map(Output, result.logits.split(1), losses.split(1), result.hidden_states[-1][:, 0]))

    def predict(self, model: Any, inputs: Sequence[Sequence[int]]) -> list[str]:
        logits = model(**self.pretrained.batch(inputs, model)).logits
        return [self.options.labels[index] for index in logits.argmax(1).tolist()]


class SameTeam(sim.Scorer):
    """Give half a point to a wrong label that still reaches the right team, which stands before the `/`."""

    def score(self, prediction: str, answers: Sequence[str]) -> float:
        teams = {answer.partition("/")[0] for answer in answers}
        return 1.0 if prediction in answers else 0.5 * (prediction.partition("/")[0] in teams)


class Regressions(sim.Metric):
    """The share of the upstream test set that f_0 got right, and that the live version gets wrong."""

    title, meaning = "regressions", "upstream tickets that were right, and are now wrong"
    test_set, lower_is_better = "ukr", True

    def compute(self, evaluation: sim.Evaluation) -> float | None:
        pairs = zip(evaluation.initial["ukr"], evaluation.sets["ukr"], strict=False)
        return sim.percent(before.correct and not now.correct for before, now in pairs)
