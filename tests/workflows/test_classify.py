"""Whole runs of a classifier, in one process on a tiny encoder."""

import re
import shutil
from statistics import fmean

import pandas as pd
import pytest
from transformers import pipeline

import sim
from cluster.training.snapshot import Snapshot
from strategies.registry import BUILT_IN
from tests.support.command import ROOT
from tests.support.tickets import KNOWN, NEW, tickets, write_scenario

STUMBLING = f"{ROOT}/tests/support/plugins/stumbling.py:Stumbling"
ROWS = [
    f"er+{name}" if part.needs_replay else name for name, part in BUILT_IN.items() if not part.needs_prompts
]
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("classify")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield tmp_path_factory.mktemp("classify")


@pytest.fixture(scope="module")
def settings(folder):
    return write_scenario(folder) | {"params.memory.encoder": None}


@pytest.fixture(scope="module")
def runs(folder, settings):
    comparison = sim.compare(None, settings, strategies=ROWS, seeds=1, out=folder / "every")
    return {label: run for label, (run,) in comparison.runs.items()}


def assert_no_label_comes_early(run, wait=1):
    named = run.queries.assign(label=run.queries["answers"].str[0].fillna("unanswerable"))
    first = named.groupby("label")["episode"].min()
    new = run.queries[~run.queries["prediction"].isin(KNOWN)]
    assert (new["episode"] >= new["prediction"].map(first).astype(float) + wait).all()
    return set(new["prediction"])


@pytest.mark.parametrize("label", ROWS)
def test_every_strategy_runs_and_its_export_answers_as_it_did(runs, label):
    run = runs[label]
    assert run.completed and run.summary["initial"]["ukr"] > 90 and run.summary["initial"]["okg"] == 0
    assert_no_label_comes_early(run)
    # GRACE leaves the head as it is, and a memory without an encoder answers only the words that it has.
    assert (run.summary["final"]["okg"] > 0) == (label not in ("frozen", "grace", "memory"))
    tests = run.held_out.groupby("set").head(6)
    assert list(map(sim.Model(run).answer, tests["question"])) == list(tests["prediction"])


def test_grace_makes_no_entry_for_a_label_that_it_cannot_give(runs):
    assert runs["grace"].summary["final"]["ukr"] == runs["frozen"].summary["final"]["ukr"]


def test_the_exports_have_only_the_labels_that_were_learned(runs):
    for label, wanted in {"frozen": KNOWN, "er": [*KNOWN, *NEW, "unanswerable"]}.items():
        exported, tests = (
            pipeline("text-classification", str(runs[label].path / "model")),
            runs[label].held_out,
        )
        assert sorted(exported.model.config.label2id) == sorted(wanted)
        assert [each["label"] for each in exported(list(tests["question"]))] == list(tests["prediction"])


def test_forgetting_and_backward_transfer_follow_from_the_accuracy_by_source(runs):
    run = runs["finetune"]
    accuracy = run.sources.pivot(index="episode", columns="source", values="accuracy")
    assert list(accuracy.index) == [0, 2, 4, 6] and set(accuracy) == {"known", "other", "post", "repairs"}
    asked = run.held_out.groupby("set").head(12).drop_duplicates("question").groupby("source")
    for episode, column in ((0, "initial_correct"), (6, "correct")):
        assert accuracy.loc[episode].to_dict() == pytest.approx((100 * asked[column].mean()).to_dict())
    major = run.queries.query("kind == 'ood'").groupby("episode")["source"].agg(lambda own: own.mode()[0])
    learned = {"known": 0} | {source: episode + episode % 2 for episode, source in major.items()}
    final = run.summary["final"]
    assert (
        final["forgetting"] == pytest.approx((accuracy.max() - accuracy.loc[6]).mean())
        and final["forgetting"] > 5
    )
    assert final["bwt"] == pytest.approx(
        fmean(accuracy[name][6] - accuracy[name][t] for name, t in learned.items())
    )
    assert run.metrics["bwt"].notna().tolist() == [False, False, True, False, True, False, True]
    assert runs["frozen"].summary["final"]["forgetting"] == runs["frozen"].summary["final"]["bwt"] == 0


def test_the_report_ranks_the_strategies_by_their_mean_accuracy_on_the_sources(folder, runs):
    means = {label: run.sources.query("episode == 6")["accuracy"].mean() for label, run in runs.items()}
    listed = re.search(r"In the end it was: (.*?)%\.", (folder / "every/report.html").read_text())[1].split(
        "%, "
    )
    assert listed == [
        f"{label} {means[label]:.1f}" for label in sorted(means, key=lambda label: -means[label])
    ]


def test_the_labels_that_suffered_most_come_first_with_their_mistakes(runs):
    run = runs["finetune"]
    tests, worst = run.held_out.drop_duplicates("question"), run.labels.iloc[0]
    own = tests[tests["answers"].str[0] == worst["label"]]
    assert (
        worst["lost"] == own["initial_correct"].sum() - own["correct"].sum() == run.labels["lost"].max() > 0
    )
    shares = 100 * own["prediction"].value_counts(normalize=True)
    assert worst["mistaken_for"] == pytest.approx(shares.drop(worst["label"], errors="ignore").to_dict())
    assert run.labels["size"].sum() == len(tests)


def test_a_resumed_run_equals_an_unbroken_one_under_lag_delay_a_trigger_and_the_gate(folder, settings):
    (obstacle := folder / "obstacle").touch()
    more = {"strategy": f"er+{STUMBLING}", "params.stumbling.obstacle": str(obstacle), "checkpoint.every": 1}
    more |= {
        "update.lag": 1,
        "feedback.delay": 1,
        "stream.episodes": 9,
        "gate.budget": 30,
        "update.lr": 0.003,
    }
    more |= {"trigger": "errors", "params.errors.count": 2}
    with pytest.raises(sim.RunError, match="stumbled"):
        sim.simulate(None, settings | more, out=folder / "broken")
    obstacle.unlink()
    resumed = sim.simulate(None, settings | more, out=folder / "broken", resume=True)
    whole = sim.simulate(None, settings | more, out=folder / "whole")
    assert assert_no_label_comes_early(whole, wait=3)
    for table in ("metrics", "queries", "sources", "held_out"):
        pd.testing.assert_frame_equal(getattr(resumed, table), getattr(whole, table))


def test_a_refused_update_gives_the_live_version_no_label(folder, settings):
    more = {
        "strategy": "finetune",
        "gate.budget": 15,
        "gate.retries": 0,
        "update.lr": 0.3,
        "stream.alpha": 0,
        "stream.episodes": 2,
        "update.head_lr": 3,
    }
    run = sim.simulate(None, settings | more | {"stream.size": 24}, out=folder / "refused")
    assert run.summary["updates"]["refused"] == 1 and run.updates["errors"].iloc[-1] > 10
    assert sorted(pipeline("text-classification", str(run.path / "model")).model.config.label2id) == sorted(
        KNOWN
    )


def test_a_saved_fisher_is_the_one_that_a_run_computes(folder, settings, runs):
    fisher = sim.fisher("demo", settings, out=folder / "fisher")
    more = {"strategy": "ewc", "params.ewc.fisher_file": str(fisher.path)}
    run = sim.simulate(None, settings | more, out=folder / "ewc")
    assert not any("other examples" in warning for warning in run.summary["warnings"])
    assert run.updates["penalty_norm.ewc"].dropna()[:2].tolist() == pytest.approx(
        runs["ewc"].updates["penalty_norm.ewc"].dropna()[:2].tolist(), rel=1e-3
    )


def test_ask_finds_the_first_version_in_the_cache_or_says_that_it_is_gone(runs, tmp_path):
    run = runs["er"]
    fixed = run.held_out.query("set == 'okg' and correct").iloc[0]
    assert sim.ask(run, fixed["question"]) == {
        "first": fixed["initial_prediction"],
        "final": fixed["prediction"],
    }
    shutil.move(run.base_model, tmp_path / "away")
    try:
        with pytest.raises(sim.InputError, match="is not on this machine"):
            sim.ask(run, "parcel")
    finally:
        shutil.move(tmp_path / "away", run.base_model)


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_sheet_of_tickets_leads_to_a_model_to_ship(folder, settings, runs, is_bare):
    table = pd.concat([tickets(KNOWN, 150, seed=1), tickets([*KNOWN, *NEW], 250, seed=2)], ignore_index=True)
    table.loc[table.index % 7 == 0, "label"] = ""
    table.rename(columns={"label": "Category"}).to_csv(log := folder / "tickets.csv", index=False)
    given = {key: settings[key] for key in ("pretrain", "update", "cluster")}
    model = settings["model"]["name"] if is_bare else runs["frozen"].base_model
    comparison = sim.compare(
        None, given | {"model.name": model}, log=log, strategies=["er"], out=folder / str(is_bare)
    )
    assert comparison.recommendation.strategy == "er"
    shipped = pipeline("text-classification", str(comparison.ship.path / "model"))
    labels, unseen = list(shipped.model.config.id2label.values()), tickets([*KNOWN, *NEW], 40, seed=3)
    assert labels == sorted(KNOWN) + sorted(NEW)
    assert (unseen["label"] == [each["label"] for each in shipped(list(unseen["text"]))]).mean() > 0.8


def test_with_successes_replay_trains_on_every_labelled_query_and_keeps_it(folder, settings, runs):
    run = sim.simulate(None, settings | {"strategy": "er", "params.er.successes": True}, out=folder / "all")
    assert run.updates["steps"].eq(3).all() and runs["er"].updates["steps"].eq(0).any()
    for each, kept in ((run, run.queries), (runs["er"], runs["er"].queries.query("not correct"))):
        state = Snapshot.read(each.path / "strategy.safetensors")
        memory = state.attributes(state.tree["parts"]["er"])["memory"]
        assert sorted(row.question for row in memory.errors.rows) == sorted(kept["question"])
