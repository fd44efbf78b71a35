"""The GPU's path, on a pretend one that catches a tensor on the wrong device."""

import json

import pytest
import torch

import sim
from cluster.training.trainer import Trainer
from strategies import Strategy
from tests.support import scenarios, tickets
from tests.support.accelerator import is_there, pretend_gpu
from tests.support.cluster import SHORT, TINY
from tests.support.parity import allowed, distance, expected
from tests.support.ranks import spec_of, weights_of
from tests.support.scenarios import SCENARIOS

pytestmark = [pytest.mark.usefixtures("one_rank"), pytest.mark.filterwarnings("ignore::UserWarning")]
QUICK = (
    "derpp",
    "mir+ip_reg+l2",
    "er+ip_optim",
    "lwf on the top tokens, merged toward f_0",
    "dialogue with lora",
)


def trained(scenario, task, **settings):
    with pretend_gpu():
        trainer = Trainer(spec_of(scenario, task, **settings), on_gpu=True)
        trainer.start()
        for episode in scenarios.episodes(task):
            trainer.update(episode)
        return trainer, {name: tensor.cpu() for name, tensor in weights_of(trainer).items()}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in SCENARIOS]
)
def test_each_strategy_learns_as_plain_torch_does(models, name):
    scenario, offload = SCENARIOS[name], "ip_" in name
    trainer, weights = trained(scenario, scenario.task(models), offload_optimizer=offload)
    assert distance(weights, expected(models, name)) <= allowed(models, name)
    for moment in trainer.learner.optimizer.moments.values() if trainer.learner.shards else ():
        assert is_there(moment) != offload


def test_a_tensor_on_the_wrong_device_is_caught(task):
    class Careless(Strategy):
        def penalty(self, step):
            return self.learner.gradient(step.batch.rows, lambda _, out: (out.features * torch.ones(1)).sum())

    with pytest.raises(RuntimeError, match="on the pretend GPU and on the CPU"):
        trained(SCENARIOS["finetune"], task, extra_parts={"careless": Careless})


def on_both(tmp_path, settings, config="demo"):
    given = [*settings, "cluster.local=true", "checkpoint.every=1", "update.optimizer=sgd", "update.lr=0.05"]
    on_cpu = sim.simulate(config, [*given, "cluster.device=cpu"], out=tmp_path / "cpu")
    with pretend_gpu():
        on_gpu = sim.simulate(config, [*given, "cluster.device=gpu"], out=tmp_path / "gpu")
    assert (on_cpu.summary["device"], on_gpu.summary["device"]) == ("cpu", "cuda")
    assert on_gpu.summary["updates"]["released"]
    assert on_gpu.queries["prediction"].equals(on_cpu.queries["prediction"])


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("t5", "strategy=guarded+ewc params.ewc.fisher_size=2 gate.budget=100 model.lora.rank=2"),
        ("chat", "strategy=grace params.grace.steps=2"),
        pytest.param("t5", "strategy=grace params.grace.steps=2 model.beams=2", marks=pytest.mark.slow),
        pytest.param(
            "bart",
            "strategy=er+memory params.memory.encoder=null update.until_fixed=true",
            marks=pytest.mark.slow,
        ),
        pytest.param("gpt2", "strategy=guarded", marks=pytest.mark.slow),
    ],
)
def test_a_whole_run_answers_as_on_the_cpu(models, tmp_path, model, settings):
    smaller = ["data.pool_size=8", "stream.episodes=2", "stream.size=4", "eval.size=3", "update.epochs=1"]
    on_both(tmp_path, [*SHORT, *TINY, f"model.name={models / model}", *smaller, *settings.split()])


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["derpp", "guarded"])
def test_a_classifier_answers_as_on_the_cpu(tmp_path, monkeypatch, strategy):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (config := tmp_path / "tickets.yaml").write_text(json.dumps(tickets.write_scenario(tmp_path)))
    on_both(tmp_path, [f"strategy={strategy}"], config)
