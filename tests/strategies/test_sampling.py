from collections import Counter
from random import Random

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from strategies.sampling import Sampling, choose_label, draw


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.7, 0.8), (1.5, 0.5), (1.0, 0.0)])
def test_draws_have_the_distribution_that_transformers_samples_from(temperature, top_p):
    logits, rng = torch.randn(9, generator=torch.Generator().manual_seed(1)), Random(0)
    warped = TopPLogitsWarper(top_p)(None, TemperatureLogitsWarper(temperature)(None, logits[None]))
    chances = warped[0].softmax(0)
    drawn = Counter(draw(logits, temperature, top_p, rng) for _ in range(3000))
    assert set(drawn) <= set(chances.nonzero()[:, 0].tolist())
    assert [drawn[token] / 3000 for token in range(9)] == pytest.approx(chances.tolist(), abs=0.03)


def test_a_labels_probability_is_the_models_whatever_the_temperature():
    logits = torch.tensor([0.2, 0.5, 0.3]).log()
    labels = {choose_label(logits, "abc", Sampling(2.0, seed=seed, alternatives=2)) for seed in range(40)}
    found = {label.text: torch.e**label.logprob for label in labels}
    assert found == pytest.approx({"a": 0.2, "b": 0.5, "c": 0.3})
    assert {"".join(text for text, _ in label.alternatives) for label in labels} == {"bc"}
