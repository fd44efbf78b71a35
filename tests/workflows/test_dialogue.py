"""A whole run of the dialogue task, in one process."""

import pytest

import sim
from tests.support.dialogues import write_data


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_web_pages_are_tested_on_and_give_ewc_its_fisher_although_nobody_judges_them(models, tmp_path):
    settings = write_data(tmp_path) | {"model.name": str(models / "gpt2"), "model.max_input_tokens": 64}
    settings |= {"stream.size": 16, "eval.size": 4, "params.ewc.fisher_size": 3, "update.lr": 0.01}
    run = sim.simulate(
        "dialogue", settings | {"cluster.local": True, "cluster.threads": 1}, out=tmp_path / "run"
    )
    assert run.metrics["web_ppl"].gt(1).all() and run.updates["penalty_norm.ewc"].gt(0).all()
