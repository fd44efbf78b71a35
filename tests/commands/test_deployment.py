"""A log, imperfect feedback, triggers, lag and the gate: one comparison on the demo's model. And `ask`."""

import numpy as np
import pytest

import sim
from tests.support.command import ROOT, evolvesim, succeeded
from tests.support.pages import cells

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("demo"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

STUDY = """
stream: {size: 16}
data: {pool_size: 100}
update: {epochs: 1}
eval: {size: 10, every: 99}
gate: {size: 100}
compare:
  seeds: 1
  strategies: [er, frozen, er@lag, er@late, er@silent, er@batch, er@open, er@ruinous, er@wild, finetune@gated]
  settings:
    "@lag": {update.lag: 2}
    "@late": {feedback.delay: 2}
    "@silent": {feedback.share: 0}
    "@batch": {trigger: errors, params.errors.count: 20}
    "@open": {gate.budget: 100}
    "@ruinous": {gate.budget: 3, update.lr: 0.3, gate.retries: 2}
    "@wild": {gate.budget: 3, update.lr: 1e30}
    "@gated": {gate.budget: 10}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    (folder / "study.yaml").write_text(STUDY)
    lines = (ROOT / "examples/queries.csv").read_bytes().splitlines(keepends=True)
    (folder / "log.csv").write_bytes(b"".join(lines[:3] + lines[203:353]))
    settings = {"stream.log": str(folder / "log.csv"), "cluster.local": True, "cluster.threads": 1}
    return sim.compare(folder / "study.yaml", settings, out=folder / "out")


@pytest.fixture(scope="module")
def runs(study):
    return {label: run for label, (run,) in study.runs.items()}


def versions(run):
    """That of each episode, which has only one."""
    by_episode = run.queries.groupby("episode")["version"].unique()
    return [version for (version,) in by_episode]


def test_every_row_of_the_log_is_served_in_order(runs):
    queries = runs["er"].queries
    assert queries["id"].tolist() == [f"{number:04}" for number in range(201, 351)]
    assert queries.groupby("episode").size().tolist() == [16] * 9 + [6]
    assert set(queries["context"]).isdisjoint(runs["er"].held_out["context"])


def test_the_old_version_serves_until_the_lag_is_over(runs):
    run, frozen = runs["er@lag"], runs["frozen"]
    assert run.updates[["episode", "ended"]].to_numpy().tolist() == [[1, 3], [3, 5], [5, 7], [7, 9]]
    released = dict(zip(run.updates["ended"], run.updates["version"], strict=True))
    wanted = [max([0, *(v for ended, v in released.items() if ended < t)]) for t in range(1, 11)]
    assert versions(run) == wanted
    assert wanted[-1] >= 3
    old = run.queries["version"] == 0
    assert run.queries["prediction"][old].equals(frozen.queries["prediction"][old])
    assert not run.queries["prediction"].equals(frozen.queries["prediction"])


def test_late_feedback_brings_the_errors_of_an_earlier_episode(runs):
    run = runs["er@late"]
    errors = (~run.queries["correct"]).groupby(run.queries["episode"]).sum()
    assert run.updates.set_index("episode")["errors"].to_dict() == {t + 2: errors[t] for t in range(1, 9)}


def test_unreported_errors_teach_nothing_and_still_count(runs):
    assert runs["er@silent"].queries.equals(runs["frozen"].queries)
    assert runs["er@silent"].summary["final"]["csr"] < 80


def test_a_trigger_gathers_errors_until_there_are_enough(runs):
    run, gathered, wanted = runs["er@batch"], 0, {}
    for episode, errors in (~run.queries["correct"]).groupby(run.queries["episode"]).sum().items():
        if (gathered := gathered + errors) >= 20:
            wanted[episode], gathered = gathered, 0
    assert run.updates.set_index("episode")["errors"].to_dict() == wanted
    assert 1 < len(wanted) < 8


def test_a_gate_that_passes_all_changes_nothing_and_one_that_refuses_all_leaves_f0(runs):
    assert runs["er@open"].queries.equals(runs["er"].queries)
    ruinous = runs["er@ruinous"]
    assert ruinous.queries.equals(runs["frozen"].queries)
    assert ruinous.summary["updates"]["refused"] == (ruinous.updates["steps"] > 0).sum() > 3
    assert ruinous.weight_shift["shift_norm"].sum() == 0
    assert runs["er@wild"].queries.equals(runs["frozen"].queries)


def test_a_refused_updates_errors_come_again_twice(runs):
    run = runs["er@ruinous"]
    errors = (~run.queries["correct"]).groupby(run.queries["episode"]).sum()
    assert run.updates["errors"].tolist() == errors.rolling(3, min_periods=1).sum().tolist()


def test_the_report_shows_each_refusal(study, runs, visit):
    judged = runs["finetune@gated"].updates.dropna(subset="gate_accuracy")
    assert judged["refused"].tolist() == (judged["gate_accuracy"] < judged["gate_floor"]).tolist()
    shown = cells(visit(study.path / "report.html"), "refusals")
    assert [(row[0], int(row[2])) for row in shown] == [
        (label, row.episode) for label, run in runs.items() for row in run.updates.itertuples() if row.refused
    ]
    assert "diverged" in {row[4] for row in shown if row[0] == "er@wild"}


def test_latency_is_that_of_each_querys_batch(study, runs):
    serving = runs["er"].serving
    each = np.array([1000 * row.seconds for row in serving.itertuples() for _ in range(row.queries)])
    assert len(each) == 150
    row = study.table.set_index("strategy").loc["er"]
    wanted = np.quantile(each, [0.5, 0.95])
    assert [row["latency_median_ms"], row["latency_p95_ms"]] == pytest.approx(wanted, abs=0.01)


def test_ask_gives_the_answers_that_were_scored(demo, tmp_path):
    row = demo[0].held_out.query("prediction != initial_prediction").iloc[0]
    (tmp_path / "context.txt").write_text(f"{row.context}\r\n", encoding="utf-8-sig")
    arguments = ["--question", row.question, "--context-file", tmp_path / "context.txt"]
    output = succeeded(evolvesim("ask", demo[0].path, *arguments))
    assert output.split()[-2:] == [row.initial_prediction, row.prediction]


def test_a_comparison_leaves_each_rows_model(runs):
    row = runs["er"].held_out.iloc[0]
    assert sim.Model(runs["er"]).answer(row.question, row.context) == row.prediction
