"""The demo as a job: `ray job submit -- python sim/run.py`."""

import re

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sim
from sim.metrics.builtin import METRICS

pytestmark = pytest.mark.xdist_group("distributed")


@pytest.fixture(scope="module")
def output(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "run"
    return cluster.submit("--submission-id", "demo", "--", "python", "sim/run.py", "--out", out)


@pytest.fixture(scope="module")
def run(output):
    return sim.load(re.search("Results: (.*)", output)[1])


def test_the_job_ran_on_actors_and_left_none(cluster, run):
    (job,) = [job for job in cluster.listed("jobs") if job["submission_id"] == "demo"]
    actors = [actor for actor in cluster.listed("actors") if actor["job_id"] == job["job_id"]]
    assert job["status"] == "SUCCEEDED"
    assert len({actor["pid"] for actor in actors}) >= 3  # A simulator, a server and a rank.
    assert {actor["state"] for actor in actors} == {"DEAD"}


def test_the_demo_learns(run):
    summary = run.summary
    assert summary["mean"]["efr"] >= 70
    assert summary["final"]["ekg"] >= summary["initial"]["ekg"] + 20
    assert summary["final"]["far"] <= 20


def test_the_demo_shows_fine_tuning_forget_and_replay_not(run, output):
    beside = sim.load(run.path / "beside")
    assert beside.queries["id"].tolist() == run.queries["id"].tolist()
    assert beside.summary["final"]["ukr"] < 70 and run.summary["final"]["ukr"] > 90
    for label, row in {"finetune": beside, "er": run}.items():
        assert re.search(rf"^ {label} +{row.summary['final']['ukr']:.1f} ", output, re.MULTILINE)


def test_the_run_directory_agrees_with_itself(run):
    summary, queries = run.summary, run.queries
    assert (summary["status"], summary["world_size"], summary["zero_stage"]) == ("completed", 1, 2)
    seconds = summary["seconds"]
    assert 0 < sum(seconds[part] for part in ("startup", "serve", "update", "evaluate")) <= seconds["total"]
    assert list(run.metrics) == ["episode", *(key for key in METRICS if key != "later")]
    assert run.metrics.iloc[-1].drop("episode").to_dict() == summary["final"]
    assert queries.groupby("episode").size().tolist() == [32] * 12
    assert set(queries["kind"]) == {"upstream", "answerable", "unanswerable", "ood"}
    assert summary["final"]["csr"] == pytest.approx(100 * queries["correct"].mean())
    assert (run.count("ukr"), run.count("csr"), run.count("forgetting")) == (200, len(queries), 0)
    updated = ~queries.groupby("episode")["correct"].all()
    assert queries.groupby("episode")["version"].max().tolist() == (updated.cumsum() - updated).tolist()
    assert run.config["cluster"]["matmul"] == summary["matmul"] != "auto"


def test_the_frontier_passes_near_what_was_served(run):
    final = run.margins.query("model == 'final' and set == 'ekg'")
    assert 100 * (final["margin"] > 0).mean() == pytest.approx(run.summary["final"]["ekg"], abs=3)
    assert run.frontier_table.loc["final", "auroc"] > 0.9


def test_transformers_alone_repeats_the_final_answers(run):
    model = AutoModelForSeq2SeqLM.from_pretrained(run.path / "model")
    tokenizer = AutoTokenizer.from_pretrained(run.path / "model")
    rows = run.held_out.groupby("set").head(10)
    prompts = [f"question: {row.question} context: {row.context}" for row in rows.itertuples()]
    generated = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(generated, skip_special_tokens=True) == rows["prediction"].tolist()
    assert (rows["prediction"] != rows["initial_prediction"]).any()
