"""Whole runs on a GPU, on Ray, whose server borrows each release from the rank."""

import pytest
import torch

import sim
from tests.support.cluster import SHORT, TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU."),
    pytest.mark.xdist_group("gpu runs"),
]


@pytest.mark.parametrize("model", ["chat", "t5"])
def test_a_run_answers_as_on_the_cpu(models, tmp_path, model):
    given = [*SHORT, *TINY, f"model.name={models / model}", "update.optimizer=sgd", "update.lr=0.05"]
    on_gpu = sim.simulate("demo", [*given, "cluster.device=gpu", "cluster.workers=1"], out=tmp_path / "gpu")
    on_cpu = sim.simulate("demo", [*given, "cluster.device=cpu", "cluster.workers=1"], out=tmp_path / "cpu")
    assert (on_cpu.summary["device"], on_gpu.summary["device"]) == ("cpu", "cuda")
    assert on_gpu.summary["updates"]["released"] > 1
    assert on_gpu.queries["prediction"].equals(on_cpu.queries["prediction"])
