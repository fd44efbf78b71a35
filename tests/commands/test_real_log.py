"""A log as they really are, with most rows unjudged, through a sweep whose test run fails and is resumed."""

import json
import shutil
from types import SimpleNamespace

import pytest

import sim
from sim.tasks.qa import generated
from tests.support.command import ROOT, evolvesim, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]

STUMBLING = f"{ROOT}/tests/support/plugins/stumbling.py:Stumbling"
ANSWERS = {26: "Žižek", 27: "tea tea tea tea", 28: "unanswerable"}


@pytest.fixture(scope="module")
def swept(demo, tmp_path_factory):
    """The earlier half has three episodes, and the later one four."""
    folder = tmp_path_factory.mktemp("log")
    rows = [
        {"id": n, "question": row.question, "context": row.context}
        | {"answer": ANSWERS.get(n, None if n % 3 else row.answers[0])}
        for n, row in enumerate(generated.records("music")[:49])
    ]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "obstacle").touch()
    (folder / "space.yaml").write_text("params.stumbling.unsavable: {grid_search: [false, true]}")
    settings = [
        f"strategy=er+{STUMBLING}",
        f"params.stumbling.obstacle={folder}/obstacle",
        "stream.log=log.jsonl",
    ]
    settings += ["stream.size=8", "data.pool_size=40", "eval.size=20", "eval.every=1", "sweep.asha=false"]
    settings += ["sweep.checkpoint_minutes=0", "sweep.objective=weighted", "sweep.min_gain=0"]
    failed = evolvesim("sweep", "--space", "space.yaml", "--out", "out", *settings, cwd=folder)
    assert "The trials are saved, but the test of" in failed.stderr, failed.stdout + failed.stderr
    (folder / "obstacle").unlink()
    before = (folder / "updates").read_text()
    succeeded(evolvesim("sweep", "--out", "out", "--resume", cwd=folder))
    after = (folder / "updates").read_text().removeprefix(before)
    return SimpleNamespace(folder=folder, sweep=sim.load(folder / "out"), before=before, after=after)


def test_trials_and_the_test_share_no_row(swept):
    for run in swept.sweep.runs.values():
        assert run.queries["id"].tolist() == list(map(str, range(24)))
    assert swept.sweep.test.queries["id"].tolist() == list(map(str, range(24, 49)))


def test_the_test_run_goes_on_from_its_checkpoint(swept):
    assert "1" not in [line.split()[0] for line in swept.after.splitlines()]
    assert not list(swept.sweep.path.glob("best.try-*"))


def test_a_trial_whose_state_cannot_be_saved_goes_on_without_checkpoints(swept):
    assert set(swept.sweep.table["status"]) == {"completed"}
    warned = ["keeps no checkpoints" in str(run.summary["warnings"]) for run in swept.sweep.runs.values()]
    assert warned == swept.sweep.table["params.stumbling.unsavable"].tolist()


def test_unjudged_rows_are_served_and_nothing_more(swept, visit):
    run = swept.sweep.test
    judged = run.queries["correct"].dropna()
    assert (len(judged), run.summary["unjudged"]) == (11, 14)
    assert run.summary["final"]["csr"] == pytest.approx(100 * judged.mean())
    assert (swept.before + swept.after).count("()") <= 2  # The one unanswerable row, at each try.
    text = visit(run.path / "report.html").inner_text("body")
    assert "of 11 live queries wrong, and served 14 more that could not be judged" in text


def test_answers_that_the_model_cannot_write_are_counted_and_never_learned(swept):
    run = swept.sweep.test
    assert run.queries.set_index("id")["untrainable"].dropna().to_dict() == {
        "26": "unspellable",
        "27": "too_long",
    }
    assert run.summary["untrainable"] == {"unspellable": 1, "too_long": 1}
    assert "(first: '26'), the model's tokenizer cannot spell" in "".join(run.summary["warnings"])
    assert "Žižek" not in swept.before and "tea tea" not in swept.before
    errors = run.queries.query("episode == 1")["correct"].eq(False).sum()
    assert run.metrics["efr"][1] <= 100 * (errors - 2) / errors


def test_a_finished_run_is_not_passed_off_as_that_of_another_log(swept, tmp_path):
    out, log = shutil.copytree(swept.sweep.test.path, tmp_path / "run"), tmp_path / "moved.jsonl"
    text = (swept.folder / "log.jsonl").read_text()
    log.write_text(text)
    assert sim.simulate(settings={"stream.log": str(log)}, out=out, resume=True).completed
    for old, new, cause in (("Žižek", "tea", "the data"), ("null", "[]", "the way in which .* are judged")):
        log.write_text(text.replace(json.dumps(old)[1:-1], new))
        with pytest.raises(sim.InputError, match=f"{cause} has changed"):
            sim.simulate(settings={"stream.log": str(log)}, out=out, resume=True)


def test_a_model_that_never_learned_the_upstream_data_is_refused(models, tmp_path):
    settings = [f"model.name={models / 'bart'}", "data.corpus=generated", "eval.min_ukr=50", "eval.size=10"]
    result = evolvesim(
        "compare", "--strategies", "er", "--out", tmp_path / "out", "data.pool_size=20", *settings
    )
    assert (result.returncode, "where eval.min_ukr=50" in result.stderr) == (2, True), result.stderr
