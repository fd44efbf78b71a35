"""`make gpu-check` itself, on the CPU."""

import pytest
import torch

from tests.support.command import call, succeeded

pytestmark = pytest.mark.slow


def test_it_runs_without_ray_or_datasets(tmp_path):
    for name in ("ray", "datasets"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError('it is not installed')")
    command = "make", "gpu-check", "ARGS=--cpu --size 30M --rows 1 --only er+ip_optim"
    output = succeeded(call(*command, PYTHONPATH=str(tmp_path), HF_HUB_OFFLINE="1"))
    assert (output.count("against the CPU"), output.count("| a plain loop")) == (3, 4)
    assert "er+ip_optim" in output and "| DeepSpeed's stage 3" in output and "0 failed" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_it_does_not_pass_without_a_gpu():
    result = call("make", "gpu-check")
    assert result.returncode
    assert "There is no GPU to check" in result.stderr
