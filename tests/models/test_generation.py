"""`generate`: streaming, each request's own limits, and sampling."""

from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from sim.models.base import Prompt, Request
from strategies import Example, Query
from tests.support import reference
from tests.support.tickets import KNOWN, classify_task, write_model
from tests.support.tiny import examples, task_of, trained_on, with_beams

REPLIES = ["ada keeps cats in oslo", "tea", "ben keeps tea"]


@pytest.fixture(scope="module", params=["t5", "bart", "gpt2", "chat"])
def taught(models, request):
    """A task, a model, and the prompts to which that gives `REPLIES`."""
    task = task_of(models / request.param, max_answer_tokens=20)
    prompts = [Prompt(row.inputs) for row in examples(task, "upstream", len(REPLIES))]
    rows = [
        Example(prompt.ids, task.encode_answer(reply), ())
        for prompt, reply in zip(prompts, REPLIES, strict=True)
    ]
    return task, trained_on(task, rows, lr=0.01, steps=120, clip=1.0), prompts


def test_replies_come_token_by_token_and_a_short_one_ends_first(taught):
    task, model, prompts = taught
    passes, seen = [], []
    with model.get_output_embeddings().register_forward_hook(lambda *_: passes.append(None)):
        for reply in task.language_model.generate(model, list(map(Request, prompts)), stream=True):
            assert torch.is_grad_enabled()
            seen.append((reply, len(passes)))
    for index, wanted in enumerate(REPLIES):
        replies, times = zip(*((reply, time) for reply, time in seen if reply.index == index), strict=True)
        assert times == tuple(range(1, len(task.encode_answer(wanted)) + 1))
        assert all(wanted.startswith(reply.text) for reply in replies)
        assert [reply.finish_reason for reply in replies] == [None] * (len(replies) - 1) + ["stop"]
        assert replies[-1].text == wanted


@pytest.mark.parametrize("beams", [1, 2])
def test_each_request_has_its_own_limits(taught, beams):
    task, model, (long, _, other) = taught
    task, model = with_beams(task, model, beams)
    requests = [Request(long, max_tokens=2), Request(long, stop=("s in", "oslo")), Request(other)]
    replies = sorted(task.language_model.generate(model, requests), key=lambda reply: reply.index)
    assert [(reply.text, reply.finish_reason) for reply in replies] == [
        (task.language_model.decode(task.encode_answer(REPLIES[0])[:2]), "length"),
        ("ada keeps cat", "stop"),
        (REPLIES[2], "stop"),
    ]


def test_a_stream_never_shows_the_beginning_of_a_stop_text(taught):
    task, model, prompts = taught
    replies = task.language_model.generate(model, [Request(prompts[0], stop=(" cats in",))], stream=True)
    assert all("ada keeps".startswith(reply.text) for reply in replies)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_sample_follows_from_its_seed_whatever_its_batch(taught, beams):
    task, model, prompts = taught
    task, model = with_beams(task, model, beams)
    requests = [Request(prompts[seed % 3], temperature=3.0, seed=seed) for seed in range(9)]
    requests.append(Request(prompts[0]))
    together = task.language_model.complete(model, requests)
    assert together == [task.language_model.complete(model, [request])[0] for request in requests]
    assert together == task.language_model.complete(model, requests, lockstep=True)
    assert len(set(together)) > 5 and together[-1] == REPLIES[0]


def assert_drawn_from(chances, texts):
    """Rare texts are counted together, as the test of fit needs."""
    counts, common = Counter(texts), [text for text, chance in chances.items() if chance * len(texts) > 10]
    found = [counts[text] for text in common]
    wanted = [chances[text] * len(texts) for text in common]
    rest = (len(texts) - sum(found), max(len(texts) - sum(wanted), 1e-3))
    assert (
        len(common) > 1 and chisquare([*found, rest[0]], [*wanted, rest[1]], sum_check=False).pvalue > 0.001
    )


def test_a_token_is_sampled_from_the_softmax_at_that_temperature(taught):
    task, model, (prompt, *_) = taught
    with torch.no_grad():
        (logits,) = reference.logits(model, Example(prompt.ids, (0,), ()))
    chances = Counter()
    for token, chance in enumerate((logits / 1.7).softmax(0).tolist()):
        chances[task.language_model.decode([token])] += chance
    requests = [Request(prompt, max_tokens=1, temperature=1.7, seed=seed) for seed in range(1000)]
    assert_drawn_from(chances, task.language_model.complete(model, requests))


def test_a_classifier_samples_a_label_from_its_softmax(tmp_path):
    task, query = classify_task(write_model(tmp_path, labels=KNOWN)), Query("my parcel is late")
    model = task.pretrained.load_model().eval()
    with torch.no_grad():
        model.classifier.bias += torch.arange(len(model.classifier.bias)) / 2
        (output,) = task.outputs(model, [task.example(query, KNOWN[:1])], 0.0)
    chances = dict(zip(KNOWN, (output.logits[0] / 0.7).softmax(0).tolist(), strict=True))
    assert_drawn_from(chances, task.sample_replies(model, [query] * 1000, 0.7, range(1000), lockstep=False))
    assert task.sample_replies(model, [query], 0.0, [0], lockstep=False) == [max(chances, key=chances.get)]


@pytest.mark.parametrize(
    "settings", [{"temperature": -1.0}, {"temperature": float("nan")}, {"max_tokens": 0}, {"stop": ("",)}]
)
def test_a_request_with_an_impossible_setting_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Request(Prompt((1,)), **settings)
