"""A user's own task, scorer and metric, from one file outside the checkout."""

import json

import pandas as pd
import pytest
from transformers import pipeline

import sim
from sim.report.page import write_report
from tests.support.command import ROOT, distance_moved, evolvesim, succeeded

CONFIG = ROOT / "examples/tickets.yaml"
KEYS = ["efr", "ukr", "okr", "okg", "csr", "nfr", "forgetting", "bwt", "regressions"]

pytestmark = [pytest.mark.xdist_group("extending"), pytest.mark.filterwarnings("ignore::UserWarning")]


def as_arguments(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


@pytest.fixture(scope="module")
def comparison(classifier, tmp_path_factory):
    out = tmp_path_factory.mktemp("tickets") / "out"
    return sim.compare(CONFIG, classifier, strategies=["frozen", "finetune", "er"], seeds=2, out=out)


def test_it_learns_the_new_labels_and_replay_forgets_less(comparison):
    table = comparison.table.set_index("strategy")
    assert set(table["status"]) == {"completed"}
    assert table["okg"]["frozen"] == 0 < table["okg"]["er"] - 20
    assert table["ukr"]["frozen"] > 90
    assert (
        table["regressions"]["frozen"] == 0 <= table["regressions"]["er"] < table["regressions"]["finetune"]
    )


def test_its_metric_is_computed_saved_and_judged_by_its_direction(comparison):
    run = comparison.runs["finetune"][0]
    tests = run.held_out.query("set == 'ukr'")
    assert run.summary["final"]["regressions"] == pytest.approx(
        100 * (tests["initial_correct"] & ~tests["correct"]).mean()
    )
    assert list(run.metrics) == ["episode", *KEYS]
    assert run.scorecard.by_key["regressions"].lower_is_better
    gaps = comparison.differences.set_index(["strategy", "metric"])
    assert gaps.loc[("finetune", "regressions"), "difference"] > 0
    assert gaps.loc[("finetune", "regressions"), "verdict"] in ("worse", "noise")


def test_copies_of_a_text_stay_in_one_pool_and_others_spread(comparison):
    run = comparison.runs["er"][0]
    assert set(run.queries["question"]).isdisjoint(run.held_out["question"])
    assert run.summary["test_sizes"] == {"ukr": 50, "okg": 50}


def test_its_results_need_none_of_its_code(comparison, classifier, tmp_path):
    file = ROOT / classifier["task"].rpartition(":")[0]
    hidden = file.rename(tmp_path / "hidden.py")
    try:
        page = write_report([comparison.path], tmp_path / "page.html").read_text()
    finally:
        hidden.rename(file)
    assert "upstream tickets that were right, and are now wrong (lower is better)" in page
    assert "ekg" not in page


def test_its_model_answers_through_evolvesim_and_through_transformers(comparison):
    run = comparison.runs["er"][0]
    rows, model = run.held_out.groupby("set").head(5), sim.Model(run)
    assert list(map(model.answer, rows["question"])) == list(rows["prediction"])
    classify = pipeline("text-classification", str(run.path / "model"))
    assert [found["label"] for found in classify(list(rows["question"]))] == list(rows["prediction"])
    assert sim.ask(run, rows["question"].iloc[-1], "")["first"] == rows["initial_prediction"].iloc[-1]


def test_its_scorer_decides_what_is_an_error(classifier, tmp_path):
    settings = classifier | {"same_team.threshold": 0.5, "strategy": "finetune"}
    queries = sim.simulate(CONFIG, settings, out=tmp_path / "run").queries
    team = [texts.str.partition("/")[0] for texts in (queries["prediction"], queries["answers"].str[0])]
    assert queries["correct"].tolist() == (team[0] == team[1]).tolist()
    assert (queries["correct"] & (queries["prediction"] != queries["answers"].str[0])).any()


def test_a_log_gates_and_a_fisher_work_for_it(classifier, tmp_path):
    log = pd.read_csv(ROOT / "examples/tickets_new.csv").head(40)
    log.loc[::2, "label"] = None
    log.to_csv(tmp_path / "log.csv", index=False, sep=";", encoding="utf-8-sig")
    fisher = sim.fisher(CONFIG, classifier | {"params.ewc.fisher_size": 4}, out=tmp_path / "fisher")
    more = {"stream.log": str(tmp_path / "log.csv"), "gate.budget": 20, "strategy": "ewc"}
    run = sim.simulate(
        CONFIG, classifier | more | {"params.ewc.fisher_file": str(fisher.path)}, out=tmp_path / "run"
    )
    assert run.queries["question"].tolist() == log["text"].tolist()
    assert run.queries["correct"].isna().tolist() == log["label"].isna().tolist()
    assert run.updates["gate_kind"].tolist() == ["upstream"] * 3


def test_a_refused_candidate_leaves_the_live_version_and_its_feedback_comes_again(
    classifier, comparison, tmp_path
):
    settings = classifier | {"strategy": "finetune", "update.lr": 0.3, "gate.budget": 20, "gate.retries": 2}
    run = sim.simulate(CONFIG, settings, out=tmp_path / "run")
    assert run.queries.equals(comparison.runs["frozen"][0].queries)
    errors = (~run.queries["correct"]).groupby(run.queries["episode"]).sum()
    assert run.updates["errors"].tolist() == errors.rolling(3, min_periods=1).sum().tolist()
    assert (run.events["event"] == "refusal").sum() == run.summary["updates"]["refused"] == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\nhello,billing/refund\nbye,sales", "line 3: the label 'sales' is not in tickets.labels"),
        ("text,label\nhello,", "line 2: it has no answer"),
        ("text,label\n,billing/refund", "line 2: its input is empty"),
        ("text,category\nhello,billing/refund", "no header row names a 'text' and a 'label' column"),
    ],
)
def test_a_bad_record_is_named_by_its_line(classifier, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(sim.InputError, match=message):
        sim.simulate(CONFIG, classifier | {"data.ood": str(tmp_path / "bad.csv")}, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tickets.lables": ["a", "b"]}, "Did you mean 'tickets.labels'"),
        ({"ticket.labels": ["a", "b"]}, "Did you mean 'tickets.labels'"),
        ({"params.same_team.threshold": 0.5}, r"give its options as same_team\.OPTION"),
        ({"same_team.threshold": 2}, "same_team.threshold=2 cannot be used"),
        ({"scorer": "sqad"}, "Unknown scorer 'sqad'. Did you mean 'squad'"),
        ({"metrics": ["far"]}, "reads the test set 'far', and task=tickets has only ukr, okg"),
        ({"sweep.weights.regressions": 1}, "lower is better"),
        ({"task": f"{ROOT}/examples/my_strategy.py:MyStrategy"}, r"is not a subclass of sim\.Task"),
    ],
)
def test_bad_settings_are_refused(classifier, tmp_path, settings, message):
    with pytest.raises(sim.InputError, match=message):
        sim.simulate(CONFIG, classifier | settings, out=tmp_path / "run")


@pytest.mark.slow
def test_on_two_ray_ranks_it_gives_the_answers_of_a_local_run(comparison, classifier, tmp_path):
    settings = classifier | {"cluster.local": False, "cluster.workers": 2, "cluster.zero_stage": 3}
    output = succeeded(
        evolvesim("run", "--config", CONFIG, "--out", tmp_path / "run", *as_arguments(settings))
    )
    run, local = sim.load(tmp_path / "run"), comparison.runs["er"][0]
    assert (run.summary["world_size"], run.summary["zero_stage"]) == (2, 3)
    assert run.queries.equals(local.queries)
    assert distance_moved(run) == pytest.approx(distance_moved(local), rel=2e-3)
    assert "Lower is better for regressions" in output and "\n Regressions " in output


@pytest.mark.slow
@pytest.mark.parametrize("local", [True, False])
def test_a_sweep_ranks_by_its_metrics(classifier, tmp_path, local):
    (tmp_path / "space.yaml").write_text("update.lr: {grid_search: [1.0e-6, 0.01]}")
    weights = {"sweep.objective": "weighted", "sweep.weights.regressions": -2, "sweep.asha": False}
    settings = classifier | weights | {"cluster.local": local}
    del settings["update.lr"]
    command = ["sweep", "--config", CONFIG, "--space", tmp_path / "space.yaml", "--out", tmp_path / "out"]
    assert "(ukr + okg − 2·regressions)" in succeeded(evolvesim(*command, *as_arguments(settings)))
    sweep = sim.load(tmp_path / "out")
    table = sweep.table
    assert table["score"].tolist() == pytest.approx(table["ukr"] + table["okg"] - 2 * table["regressions"])
    assert table.set_index("update.lr")["verdict"].to_dict() == {1e-6: "learned nothing", 0.01: "learned"}
    assert sweep.test.config["update"]["lr"] == 0.01
    assert "<svg" in (sweep.path / "report.html").read_text()
