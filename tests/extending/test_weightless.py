"""Simulations over a model that has no weights and no tokenizer."""

import json
from pathlib import Path

import pytest

import sim
from tests.support.tickets import FILLERS, write_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WRONG = {"parcel ba be": "late", "refund ci co": "sent"}
"""The questions on which the model errs, with their right answers."""


@pytest.fixture
def settings(tmp_path):
    known = [{"input": f"{one} {other} login", "answer": one} for one in FILLERS for other in FILLERS[:6]]
    log = [{"input": question, "answer": answer} for question, answer in WRONG.items()] * 3
    for name, rows in {"known": known, "log": log}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {
        "task": f"{Path(__file__).with_name('weightless.py')}:Remote",
        "model.name": "first-word",
        "data.upstream": str(tmp_path / "known.jsonl"),
        "stream": {"log": str(tmp_path / "log.jsonl"), "size": 2},
        "params.memory": {"encoder": str(write_model(tmp_path / "encoder")), "verify": False},
        "cluster": {"local": True, "threads": 1},
    }


@pytest.mark.parametrize(("strategy", "right"), [("frozen", 0), ("memory", 4)])
def test_a_strategy_that_trains_nothing_runs_with_no_rank(settings, tmp_path, monkeypatch, strategy, right):
    monkeypatch.setattr(
        "torch.distributed.init_process_group", lambda *_, **__: pytest.fail("A rank started.")
    )
    run = sim.simulate(settings=settings | {"strategy": strategy}, out=tmp_path / "run")
    assert run.queries["correct"].tolist() == [False] * (6 - right) + [True] * right
    assert run.metrics["ukr"].dropna().iloc[-1] == 100
    assert not list((run.path / "model").glob("model*"))
    answers = [sim.Model(run).answer(question) for question in ("parcel ba be", "ca da login")]
    assert answers == ["late" if right else "parcel", "ca"]


def test_a_strategy_that_needs_weights_is_told_that_there_are_none(settings, tmp_path):
    with pytest.raises((sim.InputError, sim.RunError), match="first-word has no weights"):
        sim.simulate(settings=settings | {"strategy": "finetune"}, out=tmp_path / "run")
