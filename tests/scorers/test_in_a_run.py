"""A user's batched scorer, through a whole run."""

import pytest

import sim
from tests.support.cluster import TINY

SCORER = """
import sim

class Unsure(sim.Scorer):
    def score_batch(self, cases):
        return [None if len(case.query.question) % {every} == 0 else 0 for case in cases]
"""


@pytest.fixture
def settings(models):
    short = {"stream.episodes": 3, "stream.size": 8, "stream.alpha": 0.3, "update.epochs": 1, "eval.size": 8}
    local = {"cluster.local": True, "cluster.threads": 1, "model.name": str(models / "t5")}
    return dict(setting.split("=") for setting in TINY) | short | local | {"strategy": "finetune"}


@pytest.mark.parametrize("every", [2, 1])
def test_what_cannot_be_told_is_in_no_accuracy_but_its_answer_is_learned(settings, tmp_path, every):
    (tmp_path / "unsure.py").write_text(SCORER.format(every=every))
    run = sim.simulate("demo", settings | {"scorer": f"{tmp_path}/unsure.py:Unsure"}, out=tmp_path / "run")
    queries = run.queries
    is_untold = (queries["question"].str.len() % every == 0) & (queries["kind"] != "unanswerable")
    assert is_untold.any() and queries["correct"].isna().tolist() == is_untold.tolist()
    told = queries["correct"].dropna().astype(bool)
    assert run.updates["errors"].sum() == len(queries) - told.sum()
    assert run.metrics["csr"].iloc[-1] == pytest.approx(100 * told.mean())
    assert run.metrics["ukr"].isna().all() == (every == 1)
