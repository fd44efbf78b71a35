"""GRACE against the paper's algorithm, done one example at a time on transformers' own forward pass."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

from cluster.rank import save_responder
from sim.config.schema import ModelConfig
from sim.runtime.versions.version import Version
from sim.tasks.qa.demo_model import write_untrained
from strategies import Episode, Query
from tests.support import reference
from tests.support.ranks import trainer_of
from tests.support.scenarios import Scenario
from tests.support.tiny import T5_SHAPE, examples, task_of

pytestmark = pytest.mark.usefixtures("one_rank")
LAYERS = {
    "t5": "encoder.block.0.layer.1.DenseReluDense.wo",
    "bart": "model.encoder.layers.0.fc2",
    "gpt2": "transformer.h.0.mlp.c_proj",
    "chat": "model.layers.0.mlp.down_proj",
}


def learned(task, episodes, **options):
    trainer = trainer_of(Scenario("grace", changes={"grace": options}), task)
    trainer.start()
    for number, rows in enumerate(episodes, 1):
        trainer.update(Episode(number, rows, []))
    return trainer.responders()[0]


def state_of(model, layer, row):
    found, last = [], len(row.inputs) - 1
    with layer.register_forward_hook(lambda _, given, output: found.extend([given[0], output])):
        reference.logits(model, row)
    return [each.detach().flatten(0, -2)[last] for each in found]


def trained_value(model, layer, row, value, steps):
    value = value.clone().requires_grad_()
    optimiser, length = torch.optim.Adam([value], lr=1.0), len(row.inputs)
    with layer.register_forward_hook(
        lambda _, __, out: torch.cat([value.expand(1, length, -1), out[:, length:]], 1)
    ):
        for _ in range(steps):
            optimiser.zero_grad()
            cross_entropy(reference.logits(model, row), torch.tensor(row.targets), reduction="sum").backward()
            optimiser.step()
    return value.detach()


@pytest.mark.parametrize("name", LAYERS)
def test_keys_and_values_are_those_of_editing_each_error_alone(models, name):
    task = task_of(models / name)
    rows, model = examples(task, "upstream", 4), reference.load(task)
    layer, codebook = (
        model.get_submodule(LAYERS[name]),
        learned(task, [rows], steps=4, radius=1e-4, stop_below=0),
    )
    for row, key, value in zip(rows, codebook.keys, codebook.values, strict=True):
        wanted, output = state_of(model, layer, row)
        torch.testing.assert_close(key.double(), wanted, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            value.double(), trained_value(model, layer, row, output, 4), atol=0.02, rtol=0
        )


def test_a_near_key_widens_an_entry_with_its_answer_and_splits_one_with_another(task):
    first, second = examples(task, "upstream", 4)[::3]
    model = reference.load(task)
    gap = torch.dist(
        *(state_of(model, model.get_submodule(LAYERS["t5"]), row)[0] for row in (first, second))
    ).item()
    assert first.targets != second.targets
    for targets, radius, radii in [
        (first.targets, 0.6 * gap, [gap]),
        (second.targets, 0.6 * gap, [gap / 2, gap / 2]),
        (first.targets, 0.4 * gap, [0.4 * gap, 0.4 * gap]),
    ]:
        codebook = learned(task, [[first], [replace(second, targets=targets)]], steps=1, radius=radius)
        assert codebook.radii.tolist() == pytest.approx(radii, rel=0.002)


def written_with(task, name, row, value):
    """The answer of transformers' own `generate`, with `value` in the layer's first call, the prompt's."""
    model, values = task.pretrained.load_model().eval(), [value]
    layer = model.get_submodule(LAYERS[name])
    with layer.register_forward_hook(lambda _, __, out: values.pop().expand_as(out) if values else out):
        ids = model.generate(torch.tensor([row.inputs]))[0].tolist()
    return task.pretrained.decode(ids[1 if model.config.is_encoder_decoder else len(row.inputs) :])


@pytest.mark.parametrize(("name", "beams"), [("t5", 1), ("bart", 1), ("bart", 2), ("gpt2", 1), ("gpt2", 2)])
def test_in_any_batch_an_entry_edits_its_own_prompt_and_no_other(models, tmp_path, name, beams):
    if name == "t5":  # The shared one has learned to answer without reading.
        write_untrained(ModelConfig(name="demo"), tmp_path / name, T5_SHAPE | {"initializer_factor": 3.0})
    task = task_of((tmp_path if name == "t5" else models) / name, beams=beams)
    rows = examples(task, "upstream", 6)
    codebook = learned(task, [rows[:3]], steps=1, radius=0.01)
    codebook = replace(codebook, values=30 * torch.randn(3, 15, generator=torch.Generator().manual_seed(0)))
    first = Version.initial(task, "cpu", 4096)
    edited = first.successor((), [save_responder(codebook)])
    before, after, alone = (
        [answer.text for answer, _ in version.answer([Query(row.question, row.context) for row in rows])]
        for version in (first, edited, replace(edited, batch_tokens=1))
    )
    wanted = [written_with(task, name, row, value) for row, value in zip(rows, codebook.values, strict=False)]
    assert after == alone == wanted + before[3:] != before


def test_a_changed_answer_retrains_its_entry(models):
    task = task_of(models / "gpt2")
    old, new = (task.example(Query("who", "ada"), [text]) for text in ("tea", "cats"))
    first, second = (learned(task, episodes, lr=0.3) for episodes in ([[old]], [[old], [new]]))
    learner = trainer_of(Scenario("grace"), task).learner
    losses = [learner.replaced_gradients([new], 0.75, each.values)[0][0] for each in (first, second)]
    assert len(second.keys) == 1 and losses[1] < losses[0] - 1


def test_queries_with_equal_ids_get_their_own_entry_or_none(models):
    task = task_of(models / "bart")
    queries = [Query(f"who {unknown}", "ada") for unknown in "甲乙丙"]
    rows = [task.example(query, [text]) for query, text in zip(queries, ("tea", "cats"), strict=False)]
    assert rows[0].inputs == rows[1].inputs
    codebook = learned(task, [rows[:1], rows[1:], rows], steps=1)
    assert len(codebook.keys) == 2
    codebook = replace(codebook, values=30 * torch.randn(2, 15, generator=torch.Generator().manual_seed(0)))
    first = Version.initial(task, "cpu", 4096)
    before, after = (
        [answer.text for answer, _ in version.answer(queries)]
        for version in (first, first.successor((), [save_responder(codebook)]))
    )
    wanted = [
        written_with(task, "bart", row, value) for row, value in zip(rows, codebook.values, strict=True)
    ]
    assert after == [*wanted, before[2]] and len(set(after)) == 3
