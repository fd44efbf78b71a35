"""A version with responders: what it answers, and its export in this format and in the first."""

import json
import pkgutil
from dataclasses import dataclass, replace

import pytest
import torch
from safetensors.torch import save_file, save_model

from cluster.folders import SHARDS, Folder
from cluster.rank import save_responder
from cluster.training.snapshot import Snapshot
from cluster.training.trainer_state import capture, restore
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.runtime.versions.export import load_version, save_version
from sim.runtime.versions.version import Version
from strategies import Query, Responder, Strategy
from tests.extending.plugins import Suffix
from tests.support import ranks, scenarios
from tests.support.scenarios import GUARDED, SCENARIOS
from tests.support.tiny import task_of
from tests.tasks.test_generate import generate_task

LIMIT = {"model.max_input_tokens": 64}

pytestmark = pytest.mark.usefixtures("one_rank")


def version_after(trainer):
    weights = {name: tensor.numpy() for name, tensor in ranks.weights_of(trainer).items()}
    first = Version.initial(trainer.spec.task, "cpu", batch_tokens=4096)
    return first.successor(weights.items(), list(map(save_responder, trainer.responders())))


def errors_of(task):
    return [row for episode in scenarios.episodes(task) for row in episode.errors]


def answers(version, rows, margins=False):
    return [
        answer for answer, _ in version.answer([Query(row.question, row.context) for row in rows], margins)
    ]


def texts(version, rows, margins=False):
    return [answer.text for answer in answers(version, rows, margins)]


def loaded(folder):
    task = task_of(folder, with_responders=True)
    return load_version(task, folder, lambda module, name: pkgutil.resolve_name(f"{module}:{name}"))


@pytest.mark.parametrize("lora", [None, 2])
def test_a_version_follows_its_policy_and_survives_a_checkpoint_and_an_export(models, tmp_path, lora):
    scenario = replace(GUARDED, lora=lora)
    task = scenario.task(models)
    trained, trainer = ranks.train(scenario, task), ranks.trainer_of(scenario, task)
    file = tmp_path / "state.safetensors"
    capture(trained, Folder.empty(file.with_suffix(SHARDS))).write(file)
    restore(trainer, Snapshot.read(file))
    first, model = task.pretrained.load_to_serve("cpu", adapted=False), trainer.learner.engine.model.eval()
    version, heard = version_after(trainer), errors_of(task)
    old, new = (task.predict(each, [row.inputs for row in heard]) for each in (first, model))
    wanted = [
        "unanswerable" if not row.answers else before if right else after
        for row, right, before, after in zip(heard, task.correct(first, heard, False), old, new, strict=True)
    ]
    assert old != wanted != new
    assert texts(version, heard) == texts(version, heard, margins=True) == wanted

    save_version(version, ranks.weights_of(trainer).items(), tmp_path)
    folder = tmp_path / "model"
    assert texts(loaded(folder), heard) == wanted
    with pytest.raises(OSError, match="no file named"):
        task.pretrained.model_class.from_pretrained(folder)
    with pytest.raises(InputError, match="answers through a serving policy"):
        task_of(folder)
    (folder / "responder-0.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot read the serving policy"):
        loaded(folder)


def save_in_format_1(version, policy, folder):
    """As `PolicyVersion.save` did."""
    version.task.pretrained.save_model(version.module, folder, "behind-policy")
    save_model(version.base_model, str(folder / "initial.safetensors"))
    settings = vars(policy) | vars(policy.kernel) | {"format": 1}
    del settings["kernel"]
    names = [name for name, value in settings.items() if isinstance(value, torch.Tensor)]
    tensors = {name: settings.pop(name).contiguous() for name in names}
    save_file(tensors, folder / "policy.safetensors", {"policy": json.dumps(settings)})


@pytest.mark.parametrize("weights", ["model.behind-policy.safetensors", "model.safetensors"])
def test_an_export_of_format_1_answers_alike(task, tmp_path, weights):
    """Release 0.1.0 kept the weights under their usual name."""
    trainer, heard = ranks.train(GUARDED, task), errors_of(task)
    version = version_after(trainer)
    save_in_format_1(version, *trainer.responders(), tmp_path)
    (tmp_path / "model.behind-policy.safetensors").rename(tmp_path / weights)
    wanted, found = (answers(each, heard, margins=True) for each in (version, loaded(tmp_path)))
    assert (
        [each.text for each in found]
        == texts(version, heard)
        != texts(replace(version, responders=()), heard)
    )
    assert [each.margin for each in found] == pytest.approx([each.margin for each in wanted], abs=1e-3)
    with pytest.raises(InputError, match="answers through a serving policy"):
        task_of(tmp_path)
    (tmp_path / "policy.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot read the serving policy"):
        loaded(tmp_path)


def part_with(suffix):
    class Part(Strategy):
        def policy(self):
            return Suffix(suffix)

    return Part


def test_the_responders_of_several_parts_stack_in_order_and_are_exported(task, tmp_path):
    parts, rows = {"a": part_with("-a"), "b": part_with("-b")}, errors_of(task)[:3]
    version = version_after(ranks.trainer_of(SCENARIOS["finetune"], task, extra_parts=parts))
    wanted = [f"{text}-a-b" for text in texts(replace(version, responders=()), rows)]
    save_version(version, (), tmp_path)
    exported = load_version(task_of(tmp_path / "model", with_responders=True), tmp_path / "model", "er")
    assert texts(version, rows) == texts(exported, rows) == wanted


@dataclass
class Padding(Responder):
    """Put many words before each query's context."""

    def respond(self, queries, model):
        return model.answer(
            [replace(query, context="ada keeps cats. " * 200 + query.context) for query in queries]
        )


@pytest.mark.parametrize("name", ["qa", "generate"])
def test_a_prompt_that_a_responder_makes_longer_is_truncated_and_stays_in_its_batch(models, name):
    task = task_of(models / "bart") if name == "qa" else generate_task(models / "bart", **LIMIT)
    version = Version.initial(task, "cpu", batch_tokens=250).successor((), [save_responder(Padding())])
    shapes = []
    version.module.get_encoder().register_forward_hook(lambda _, __, out: shapes.append(out[0].shape[:2]))
    assert len(version.answer([Query(f"who keeps {'tea ' * count}?", "tea") for count in range(6)])) == 6
    assert [rows for rows, _ in shapes] == [6]
    assert all(50 < tokens <= 64 for _, tokens in shapes)


def test_a_query_is_tokenised_once_from_its_arrival_to_its_feedback(models, monkeypatch):
    task, texts = generate_task(models / "chat"), []
    version, tokenise = Version.initial(task, "cpu", 99), type(task.pretrained.tokenizer).__call__

    def noting(tokenizer, text, **settings):
        texts.append(text)
        return tokenise(tokenizer, text, **settings)

    monkeypatch.setattr(type(task.pretrained.tokenizer), "__call__", noting)
    query = task.truncate_live(Sample("who keeps zebras?", judged=False)).query
    version.answer([query])
    task.example(query, ["ada"])
    assert sum("zebras" in text for text in texts) == 1
