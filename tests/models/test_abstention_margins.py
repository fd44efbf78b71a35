"""How near a model is to abstaining, against one row and one token at a time."""

import pytest
import torch

from sim.models.base import Prompt
from strategies import Example
from tests.support import reference
from tests.support.tiny import examples, task_of, trained_on, with_beams


def log_p(model, prompt, answer):
    logits = reference.logits(model, Example(prompt, tuple(answer), ()))
    return logits.log_softmax(1)[range(len(answer)), list(answer)].sum().item()


@pytest.fixture(scope="module", params=["t5", "bart", "gpt2", "chat"])
def taught(models, request):
    """A task, its model, a prompt on which that wavers between three answers, and one on which it is sure."""
    task = task_of(models / request.param, max_answer_tokens=12)
    unsure, sure = (row.inputs for row in examples(task, "upstream", 2))
    counts = {"unanswerable": 5, ". unanswerable": 3, "oslo": 2}
    rows = [
        Example(unsure, task.pretrained.answer_ids(text), ())
        for text, count in counts.items()
        for _ in range(count)
    ]
    rows += [Example(sure, task.pretrained.answer_ids("tea"), ())] * 4
    return task, trained_on(task, rows, lr=0.01, steps=150, clip=1.0), unsure, sure


@pytest.mark.parametrize("beams", [1, 2])
def test_no_spelling_of_the_abstention_is_the_other_answer(taught, beams):
    task, model, unsure, sure = taught
    task, model = with_beams(task, model, beams)
    answers = task.pretrained.abstention_margins(model, [Prompt(unsure), Prompt(sure)], task.judge.abstains)
    assert [answer.text for answer in answers] == task.predict(model, [unsure, sure])
    assert task.judge.abstains(answers[0].text)
    assert [answer.other for answer in answers] == ["oslo", "tea"]
    with torch.no_grad():
        for prompt, answer in zip([unsure, sure], answers, strict=True):
            abstention, other = (
                log_p(model, prompt, task.pretrained.answer_ids(text))
                for text in ("unanswerable", answer.other)
            )
            assert answer.margin == pytest.approx(abstention - other, abs=1e-3)
    assert answers[0].margin > 0 > answers[1].margin
