"""Saved Fishers and their analysis. test_parity.py has the Fisher at two ranks."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from cluster.errors import TrainingError
from cluster.training.trainer import Trainer
from sim.config.schema import FisherConfig
from sim.core.errors import InputError
from sim.models.anatomy import place_of
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.fisher_file import FILE, Label, write_fisher
from sim.workflows.fisher.settling import GrowingFisher, agreement, doublings
from sim.workflows.fisher.tables import analyse
from tests.support import reference, scenarios
from tests.support.assets import assets_of
from tests.support.cluster import TINY
from tests.support.ranks import train, trainer_of, weights_of
from tests.support.scenarios import ADAMW, SCENARIOS, Scenario


def whole(learner, rows):
    return {name: part.numpy() for name, part in learner.layout.gather(learner.fisher(rows)._shard)}


def assets_for(model, *settings):
    return assets_of(load_config("demo", [*TINY, f"model.name={model}", *settings]))


def resolved_with(path):
    return ResolvedConfig(load_config("demo", {"strategy": "ewc", "params.ewc.fisher_file": str(path)}))


@pytest.fixture
def saved(one_rank, models, task, tmp_path):
    """Writes the Fisher that the `ewc` scenario would compute, after `change` to its tensors."""
    tensors = whole(trainer_of(SCENARIOS["ewc"], task).learner, scenarios.upstream(task)[:3])
    facts = {"samples": 3, "reduction": "mean", "label_smoothing": 0, "data_fingerprint": ""}

    def write(change=dict):
        write_fisher(
            tmp_path / FILE, change(tensors), Label(model=assets_for(models / "t5").identity, **facts)
        )
        return resolved_with(tmp_path)

    return write


def started_from(resolved, task):
    spec = trainer_of(SCENARIOS["ewc"], task).spec
    part, options = spec.parts["ewc"]
    options = options.model_copy(update={"fisher_file": next(iter(resolved.fisher_files))})
    trainer = Trainer(
        replace(spec, parts={"ewc": (part, options)}, upstream=[], fisher_files=resolved.fisher_files)
    )
    trainer.start()
    return trainer


def test_ewc_with_a_saved_fisher_trains_as_with_its_own(saved, task):
    trainer = started_from(saved(), task)
    for episode in scenarios.episodes(task):
        trainer.update(episode)
    torch.testing.assert_close(weights_of(trainer), weights_of(train(SCENARIOS["ewc"], task)), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: dict(list(tensors.items())[1:]), "not the model's trainable ones"),
        (lambda tensors: {name: -part for name, part in tensors.items()}, "damaged"),
        (lambda tensors: {name: part * np.nan for name, part in tensors.items()}, "damaged"),
    ],
)
def test_an_edited_file_is_refused(saved, task, change, message):
    with pytest.raises(TrainingError, match=message):
        started_from(saved(change), task)


def test_a_file_may_hold_tensors_that_are_not_trained(saved, task):
    whole = started_from(saved(), task).parts["ewc"].fisher.sum()
    more = saved(lambda tensors: tensors | {"frozen.weight": np.ones(3, np.float32)})
    assert started_from(more, task).parts["ewc"].fisher.sum() == whole > 0


def test_a_file_of_another_model_is_refused_but_not_one_of_a_copy(saved, models, tmp_path):
    resolved = saved()
    assets_for(shutil.copytree(models / "t5", tmp_path / "moved"), "model.dropout=0.3").add_run(resolved)
    with pytest.raises(InputError, match=f"another model: {models / 't5'} .*, not {models / 'bart'}"):
        assets_for(models / "bart").add_run(resolved)
    adapted = load_config("demo", "model.lora.rank=2").model
    resolved.config = resolved.config.model_copy(update={"model": adapted})
    with pytest.raises(InputError, match=r"other settings under model\.lora"):
        assets_for(models / "t5").add_run(resolved)


def test_another_scale_is_refused_and_other_examples_bring_a_warning(saved, models):
    assets, resolved, twin = assets_for(models / "t5"), saved(), saved()
    for each in (resolved, twin):
        assets.add_run(each)
    assert sum("is from other examples" in warning for warning in assets.warnings) == 1
    assert resolved.fisher_files == twin.fisher_files
    summed = resolved.config.model_copy(update={"update": ADAMW.model_copy(update={"reduction": "sum"})})
    with pytest.raises(InputError, match="reduction=mean, which has another scale"):
        assets.add_run(ResolvedConfig(summed))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_text("text"), "Cannot read the Fisher file"),
        (lambda path: save_file({"a": np.ones(2)}, path, {"format": "pt"}), "was not written by"),
        (lambda path: save_file({"a": np.ones(2)}, path, {"format": "3"}), "has format 3"),
    ],
)
def test_what_is_not_a_fisher_file(tmp_path, write, message):
    write(tmp_path / FILE)
    with pytest.raises(InputError, match=message):
        resolved_with(tmp_path / FILE)


def test_grown_in_parts_it_is_the_fisher_of_the_whole_sample(one_rank, task):
    learner, rows, grown = (
        trainer_of(SCENARIOS["ewc"], task).learner,
        scenarios.upstream(task)[:7],
        GrowingFisher(),
    )
    for part in doublings(7):
        grown.add(whole(learner, rows[part]), len(rows[part]))
    for found, wanted in zip(
        grown.tensors.values(), reference.fisher(reference.load(task), rows, ADAMW), strict=True
    ):
        np.testing.assert_allclose(found, wanted.numpy(), rtol=1e-3, atol=1e-9)
    assert [row["samples"] for row in grown.settling] == [1, 2]


def test_agreement_is_whole_for_one_ranking_and_none_for_noise():
    rng = np.random.default_rng(0)
    first, second = (
        {name: rng.random(700_000) * scale for name, scale in (("a", 1), ("b", 1.001))} for _ in "12"
    )
    alike = agreement(first, {name: values**3 for name, values in first.items()})
    assert (alike["weights"], alike["top_overlap"]) == pytest.approx((1, 1))
    unreached = {"c": np.zeros(500_000)}
    noise = agreement(first | unreached, second | unreached)
    assert (noise["weights"], noise["top_overlap"]) == pytest.approx((0, 0.01), abs=0.005)


def test_counts_against_a_count_by_hand():
    fisher = {"h.0.ln_1.weight": np.array([50.0, 4]), "h.0.attn.c_attn.weight": np.arange(8.0).reshape(2, 4)}
    threshold, layers, counts = analyse(fisher, FisherConfig(quantile=0.5))
    assert threshold == 4
    assert layers[["mean", "above", "share"]].to_numpy().tolist() == [[27, 1, 0.5], [3.5, 3, 0.375]]
    totals = counts[counts["quantile"].isna()].groupby("threshold")["above"].sum()
    assert totals[[0.1, 1, 10]].tolist() == [9, 8, 1]
    assert analyse(fisher, FisherConfig(threshold=6.5))[1]["above"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("transformer.h.11.attn.c_attn.weight", ("block 12", "attn.c_attn.weight", "attention")),
        (
            "transformer.h.0.mlp.c_fc.lora_B.default.weight",
            ("block 1", "mlp.c_fc.lora_B.weight", "feed-forward"),
        ),
        ("transformer.ln_f.bias", ("other", "transformer.ln_f.bias", "norm")),
        ("transformer.wpe.weight", ("embed", "transformer.wpe.weight", "embedding")),
        (
            "decoder.block.2.layer.1.EncDecAttention.q.weight",
            ("dec 3", "EncDecAttention.q.weight", "attention"),
        ),
        (
            "encoder.block.0.layer.1.DenseReluDense.wi.weight",
            ("enc 1", "DenseReluDense.wi.weight", "feed-forward"),
        ),
        ("model.encoder.layers.5.self_attn_layer_norm.bias", ("enc 6", "self_attn_layer_norm.bias", "norm")),
        ("model.decoder.layers.0.fc1.weight", ("dec 1", "fc1.weight", "feed-forward")),
        (
            "model.layers.3.post_attention_layernorm.weight",
            ("block 4", "post_attention_layernorm.weight", "norm"),
        ),
    ],
)
def test_a_parameters_place(name, place):
    assert tuple(vars(place_of(name)).values()) == place


@pytest.mark.slow
def test_ewc_holds_both_matrices_of_an_adapter(one_rank, models):
    def shifts(coefficient):
        update = ADAMW.model_copy(update={"epochs": 12, "weight_decay": 0})
        scenario = Scenario("ewc", update, changes={"ewc": {"coefficient": coefficient}}, lora=2)
        task = scenario.task(models)
        first = dict(task.pretrained.load_model().named_parameters())
        moved = {
            name: (last - first[name]).square().sum()
            for name, last in weights_of(train(scenario, task)).items()
        }
        return [sum(shift for name, shift in moved.items() if f"lora_{side}" in name).sqrt() for side in "AB"]

    for held, free in zip(shifts(1e7), shifts(0), strict=True):
        assert held < free / 5
