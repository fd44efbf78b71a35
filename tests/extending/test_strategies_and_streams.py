"""Responders, what a strategy can ask of its learner, streams, and the local mode."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import sim
from cluster.training.snapshot import Snapshot
from tests.support.command import ROOT, SECONDS, evolvesim, succeeded

PLUGINS = ROOT / "tests/extending/plugins.py"
CORRECTIONS = f"{ROOT}/examples/my_responder.py:Corrections"
EVERY_KIND_OF_STATE = {
    **{
        "stream.episodes": 8,
        "feedback.share": 0.8,
        "feedback.delay": 1,
        "feedback.wrong": 0.1,
        "update.lag": 1,
    },
    **{"gate.budget": 100, "trigger": "errors", "params.errors.count": 3, "checkpoint.every": 1},
}

pytestmark = [pytest.mark.xdist_group("extending"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def simulate(tiny_qa, tmp_path):
    def run(settings, name="run", resume=False):
        return sim.simulate(settings=tiny_qa | settings, out=tmp_path / name, resume=resume)

    return run


@pytest.fixture(scope="module")
def frozen(tiny_qa, tmp_path_factory):
    return sim.simulate(
        settings=tiny_qa | {"strategy": "frozen"}, out=tmp_path_factory.mktemp("frozen") / "run"
    )


def test_a_responder_alone_releases_versions_and_is_exported(simulate):
    run = simulate({"strategy": CORRECTIONS})
    assert run.updates["version"].tolist() == [1, 2, 3, 4]
    assert run.summary["mean"]["efr"] == 100
    assert (run.summary["zero_stage"], run.weight_shift["shift_norm"].sum()) == (None, 0)
    errors, model = run.queries.query("not correct"), sim.Model(run)
    assert run.updates["recorded.corrections"].iloc[-1] == len(errors)
    assert "corrections</figcaption>" in (run.path / "report.html").read_text()
    for row in errors.head(5).itertuples():
        assert model.answer(row.question, row.context) == (row.answers or ["unanswerable"])[0]
    with pytest.raises(OSError, match="no file named"):
        AutoModelForSeq2SeqLM.from_pretrained(run.path / "model")


def test_responders_stack_in_order_and_an_unchanged_one_releases_nothing(simulate, frozen):
    run = simulate({"strategy": f"{PLUGINS}:B+{PLUGINS}:A"})
    assert run.updates["version"].tolist() == [1, 1, 1, 1]
    later = run.queries["episode"] > 1
    assert run.queries["prediction"][later].equals(frozen.queries["prediction"][later] + " a b")
    assert run.queries["prediction"][~later].equals(frozen.queries["prediction"][~later])


def test_a_responder_can_reach_inside_the_model(simulate):
    assert set(simulate({"strategy": f"{PLUGINS}:Inside"}).queries.query("episode > 1")["prediction"]) == {""}


def test_a_strategy_that_trains_nothing_is_told_what_it_cannot_ask(simulate):
    with pytest.raises(sim.RunError, match="only for a strategy with trains_weights = True"):
        simulate({"strategy": f"{PLUGINS}:Impatient"})


def test_a_strategy_sets_weights_asks_an_earlier_version_and_has_paired_hooks(simulate, frozen):
    run = simulate({"strategy": f"{PLUGINS}:Reset"})
    updates = run.updates
    assert run.queries["prediction"].equals(frozen.queries["prediction"])
    assert (
        (updates["steps"] > 0).tolist()
        == (updates["recorded.gap_now"] > 0).tolist()
        == [True, False, True, True]
    )
    assert set(updates["recorded.gap_to_first"]) == set(updates["recorded.disturbed"]) == {0}
    assert updates["recorded.calls"].tolist() == [1, 2, 3, 4]


def test_a_finished_run_keeps_its_strategys_state(simulate):
    run = simulate({"strategy": "er"})
    state = Snapshot.read(run.path / "strategy.safetensors")
    memory = state.attributes(state.tree["parts"]["er"])["memory"]
    assert [row.question for row in memory.errors.rows] == run.queries.query("not correct")[
        "question"
    ].tolist()


def test_the_example_stream_changes_when_it_says(simulate):
    run = simulate({"stream.source": f"{ROOT}/examples/my_stream.py:Sudden", "sudden.episode": 2})
    assert run.queries.groupby("episode")["kind"].agg(set).tolist() == [
        {"upstream"},
        {"ood"},
        {"ood"},
        {"ood"},
    ]
    assert run.config["sudden"] == {"episode": 2}


def test_a_stream_can_change_the_truth_and_give_bare_verdicts(simulate):
    run = simulate({"stream.source": f"{PLUGINS}:Changing"})
    assert run.queries["answers"].map(["tea"].__eq__)[run.queries["episode"] >= 3].all()
    assert run.held_out["answers"].map(["tea"].__eq__).all()
    feedback = run.events.query("event == 'feedback'")
    assert feedback["correct"].tolist() == run.queries["correct"].tolist()
    assert run.updates["errors"].sum() == 0  # A thumb down says nothing to train on.
    assert run.events.query("event == 'update'")["successes"].sum() == run.queries["correct"].sum()


def test_local_rows_meet_one_stream_and_its_truth_is_applied_once(tiny_qa, tmp_path):
    settings, rows = tiny_qa | {"stream.source": f"{PLUGINS}:Reversing"}, ["frozen", CORRECTIONS]
    (first,), (second,) = sim.compare(
        "demo", settings, strategies=rows, seeds=1, out=tmp_path / "out"
    ).runs.values()
    assert first.queries["id"].equals(second.queries["id"])
    assert second.summary["mean"]["efr"] == 100


def test_a_tasks_own_scorer_takes_options_and_abstaining_brings_its_metrics(simulate):
    run = simulate(
        {"task": f"{PLUGINS}:Plain", "lenient.everything": True, "metrics": f"{PLUGINS}:FirstQueries"}
    )
    assert list(run.table.index) == [
        *("efr", "ukr", "okr", "okg", "csr", "nfr", "ekg", "far"),
        *("forgetting", "bwt", "first_queries"),
    ]
    assert run.queries["correct"][run.queries["kind"] != "unanswerable"].all()
    assert run.metrics["first_queries"].fillna(0).tolist() == [0, 8, 8, 8, 8]
    assert len(run.frontier)


def test_a_responder_from_a_module_beside_its_strategy_loads_again(simulate, tmp_path):
    (tmp_path / "beside_it.py").write_text(
        "from strategies import Answer, Responder\nclass Tea(Responder):\n"
        "    def respond(self, queries, model): return [Answer('tea')] * len(queries)"
    )
    (tmp_path / "mine.py").write_text(
        "from beside_it import Tea\nfrom strategies import Strategy\nclass Mine(Strategy):\n"
        "    trains_weights = False\n    def policy(self): return Tea()"
    )
    run = simulate({"strategy": f"{tmp_path}/mine.py:Mine"})
    for name, module in list(sys.modules.items()):  # As in a new process.
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    assert sim.Model(run).answer("who?") == "tea"


def test_the_event_log_tells_each_query_and_release_in_order(simulate):
    run = simulate({"feedback.delay": 1})
    events = run.events
    queries, feedback = (events[events["event"] == name].set_index("id") for name in ("query", "feedback"))
    assert queries.index.tolist() == list(range(32))
    assert (
        queries[["reply", "version"]].to_numpy().tolist()
        == run.queries[["prediction", "version"]].to_numpy().tolist()
    )
    assert (feedback["episode"] - queries["episode"][feedback.index] == 1).all()
    assert (
        events.query("event == 'release'")["version"].tolist() == run.updates["version"].tolist() == [1, 2, 3]
    )


@pytest.mark.parametrize("loses_rows", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_resumed_run_equals_an_unbroken_one(simulate, tmp_path, recwarn, loses_rows):
    obstacle = tmp_path / "obstacle"
    strategy = {"strategy": f"er+{CORRECTIONS}+{PLUGINS}:Stopping", "params.stopping.obstacle": str(obstacle)}
    whole = simulate(EVERY_KIND_OF_STATE | strategy, "whole")
    obstacle.touch()
    with pytest.raises(sim.RunError, match="your code raised RuntimeError: stopped"):
        simulate(EVERY_KIND_OF_STATE | strategy)
    obstacle.unlink()
    first_update = sim.load(tmp_path / "run").updates["seconds"][0]
    if loses_rows:
        os.truncate(tmp_path / "run/events.jsonl", 10)
    resumed = simulate(EVERY_KIND_OF_STATE | strategy, resume=True)
    assert any("events.jsonl has lost" in str(each.message) for each in recwarn) == loses_rows
    assert (resumed.updates["seconds"][0] == first_update) != loses_rows  # Or it has started over.
    for name in ("queries.jsonl", "events.jsonl", "metrics.csv", "held_out.jsonl", "weight_shift.jsonl"):
        assert (resumed.path / name).read_bytes() == (whole.path / name).read_bytes(), name


def test_a_local_run_answers_alike_at_each_zero_stage(simulate):
    first, third = (simulate({"cluster.zero_stage": stage}, str(stage)) for stage in (1, 3))
    assert (first.summary["zero_stage"], third.summary["zero_stage"]) == (1, 3)
    assert first.queries.equals(third.queries)


def test_a_local_run_leaves_the_callers_process_as_it_was(simulate):
    simulate({}, "first")  # Libraries set variables as they are imported.
    threads, variables = torch.get_num_threads(), dict(os.environ)
    torch.set_num_threads(2)
    try:
        simulate({"cluster.matmul": "onednn" if torch.backends.mkldnn.is_available() else "torch"})
        assert (torch.get_num_threads(), dict(os.environ)) == (2, variables)
    finally:
        torch.set_num_threads(threads)


def arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.mark.slow
def test_a_breakpoint_in_a_strategy_gets_the_terminal_and_ray_is_not_imported(tiny_qa, tmp_path):
    settings = tiny_qa | {"strategy": f"{PLUGINS}:Pausing", "stream.episodes": 1}
    result = subprocess.run(
        [sys.executable, ROOT / "sim/run.py", "--out", tmp_path / "run", *arguments(settings)],
        input="p 'seen', episode.number, 'ray' in __import__('sys').modules\ncontinue\n",
        capture_output=True,
        text=True,
        timeout=SECONDS,
    )
    assert "('seen', 1, False)" in succeeded(result)


@pytest.mark.slow
def test_actors_give_what_a_local_run_gives_bit_for_bit(simulate, tiny_qa, tmp_path):
    settings = EVERY_KIND_OF_STATE | {"strategy": f"mir+ewc+{CORRECTIONS}", "model.dropout": 0.1}
    local, out = simulate(settings), tmp_path / "actors"
    succeeded(evolvesim("run", "--out", out, *arguments(tiny_qa | settings | {"cluster.local": False})))
    for name in ("queries.jsonl", "events.jsonl", "metrics.csv", "margins.jsonl", "weight_shift.jsonl"):
        assert (out / name).read_bytes() == (local.path / name).read_bytes(), name
    row = local.held_out.iloc[0]
    assert sim.Model(out).answer(row.question, row.context) == row.prediction
