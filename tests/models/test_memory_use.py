"""What keeps a large model within memory: few copies, in the dtype that is used, sent in small messages."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file, save_file

import sim
from cluster.handles import LocalHandle
from cluster.local import local_rank
from cluster.rank import Rank, save_responder
from cluster.ranks import start_training, trained_weights
from sim.core.errors import RunError
from sim.runtime.versions.version import Version
from strategies import Responder
from tests.support import scenarios
from tests.support.cluster import SHORT, TINY
from tests.support.command import BROKEN
from tests.support.ranks import spec_of, train, weights_of
from tests.support.scenarios import GUARDED, SCENARIOS
from tests.support.tiny import examples, task_of


class AsksFirst(Responder):
    needs_base_model = True


def size(*models):
    """The bytes of their weights, of which shared ones count once."""
    return sum({each.data_ptr(): each.nbytes for model in models for each in model.parameters()}.values())


def test_weights_stay_in_their_file_and_mixed_dtypes_lose_nothing(models, tmp_path):
    file = shutil.copytree(models / "chat", tmp_path / "chat") / "model.safetensors"
    stored = {
        name: each.bfloat16() if each.dim() > 1 else each + 1e-4 for name, each in load_file(file).items()
    }
    save_file(stored, file, {"format": "pt"})
    pretrained = task_of(file.parent).pretrained
    mapped = pretrained.load_mapped()
    torch.testing.assert_close(mapped.state_dict(), stored, rtol=0, atol=0)
    torch.testing.assert_close(
        pretrained.load_model().state_dict(), stored, rtol=0, atol=0, check_dtype=False
    )
    with file.open("r+b") as opened:
        opened.seek(-2, 2)
        opened.write(b"\0\0")
    assert not all(torch.equal(each, stored[name]) for name, each in mapped.state_dict().items())


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "chat"])
def test_a_server_in_bf16_holds_less_and_computes_the_same(models, name):
    task = task_of(models / name, precision="bf16")
    served, whole = task.pretrained.load_to_serve("cpu"), task.pretrained.load_model().eval()
    assert size(served) < size(whole)
    rows = examples(task, "upstream", 3)
    with task.pretrained.inferring(served):
        found, wanted = (
            [each.logits for each in task.outputs(model, rows, 0.0)] for model in (served, whole)
        )
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_frozen_matrices_are_held_in_bf16_and_the_export_is_exact(one_rank, models, stage):
    task = task_of(models / "chat", precision="bf16", lora={"rank": 2})
    trainer = train(SCENARIOS["er"], task, stage)
    assert {weights.dtype for weights in trainer.learner.model.parameters()} == {torch.bfloat16}
    weights = weights_of(trainer)
    wanted = task.pretrained.load_model().state_dict() | weights
    torch.testing.assert_close(
        task.pretrained.load_with(weights.items()).state_dict(), wanted, rtol=0, atol=0
    )


def test_with_adapters_f_0_takes_no_copy_of_the_frozen_matrices(one_rank, models):
    task = task_of(models / "chat", precision="bf16", lora={"rank": 2})
    trainer = train(replace(GUARDED, model="chat"), task)
    model, base_model = trainer.learner.model, trainer.learner._base_model
    in_fp32 = sum(weights.nbytes for weights in base_model.parameters() if weights.dtype == torch.float32)
    assert size(model, base_model) == size(model) + in_fp32 < size(model) + size(base_model)
    weights = [(name, each.numpy()) for name, each in weights_of(trainer).items()]
    version = Version.initial(task, "cpu", 99).successor(weights, [save_responder(AsksFirst())])
    assert size(version.module, version.base_model) == size(version.module)


def test_f_0_shares_no_weight_that_has_changed(task):
    first = Version.initial(task, "cpu", 99)
    changed = first.successor([("shared.weight", first.module.shared.weight.detach().numpy() + 1)], [])
    base_model = changed.successor((), [save_responder(AsksFirst())]).base_model
    torch.testing.assert_close(base_model.state_dict(), first.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("lora", [None, 2])
def test_only_trainable_weights_travel_and_in_small_messages(models, lora):
    task, messages = task_of(models / "chat", lora={"rank": lora}), []

    class Listening(LocalHandle):
        def call(self, *arguments):
            messages.append(ranks.call(*arguments))
            return messages[-1]

    with local_rank(1, on_gpu=False) as ranks, patch("cluster.rank.MESSAGE_BYTES", 500):
        start_training(ranks, spec_of(SCENARIOS["finetune"], task))
        ranks.call(Rank.update, scenarios.episodes(task)[0])
        received = {name: torch.tensor(array) for name, array in trained_weights(Listening(None))}
        torch.testing.assert_close(received, weights_of(ranks._target.trainer), rtol=0, atol=0)
    assert all("lora_" in name for name in received) == bool(lora)
    assert len(messages) > 3
    assert all(sum(array.nbytes for array in list(each.values())[:-1]) < 500 for each in messages)


@pytest.mark.filterwarnings("ignore:Some test sets")
def test_a_run_that_may_not_fit_is_told_before_and_one_that_does_not_after(models, tmp_path):
    settings = [*SHORT, *TINY, f"model.name={models / 't5'}", "cluster.local=true", "model.lora.rank=2"]
    keys = r"lower cluster\.pass_tokens=\d+ .*checkpointing=true, model\.precision=bf16, cluster\.offload"
    with (
        patch("cluster.rank.capacity", return_value=2**30),
        pytest.warns(UserWarning, match=f"may need 1.\\d GiB on a machine that has 1.0.*{keys}"),
        pytest.raises(RunError, match=f"In episode 1, the machine ran out of memory.*{keys}"),
    ):
        sim.simulate(settings=[*settings, f"strategy={BROKEN}:Greedy"], out=tmp_path / "run")
