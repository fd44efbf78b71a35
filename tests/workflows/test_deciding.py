"""From a sheet of tickets, with the defaults, to a model that is served and exported; and with a budget."""

import os
from unittest.mock import patch

import pandas as pd
import pytest
from transformers import pipeline

import sim
from cluster.training.snapshot import Snapshot
from sim.commands import main as command_line
from sim.config.layers import OfLog
from sim.models import readings
from sim.models.classifier import Classifier
from sim.resolve.load import load_config
from sim.results.storage.changes import changed_settings, inherited_settings
from sim.results.writer import as_yaml
from sim.runtime.observer import Silent
from sim.workflows.compare import experiments, search
from sim.workflows.compare.driver import run_comparison
from sim.workflows.compare.plan import plan_comparison
from strategies.texts import digest
from tests.serving.test_replay import TICKETS, assert_replays, random_life
from tests.support.assets import assets_of
from tests.support.service import service
from tests.support.tickets import KNOWN, NEW, tickets, write_model, write_scenario

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("deciding")]
UNSEEN = tickets([*KNOWN, *NEW], 40, seed=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        environment.delenv("RAY_ADDRESS", raising=False)
        environment.setattr("sim.runtime.session.running_ray", lambda: None)
        yield tmp_path_factory.mktemp("deciding")


@pytest.fixture(scope="module")
def log(folder):
    table = pd.concat([tickets(KNOWN, 150, seed=1), tickets([*KNOWN, *NEW], 250, seed=2)])
    table.to_csv(folder / "tickets.csv", index=False)
    return folder / "tickets.csv"


@pytest.fixture(scope="module")
def settings(folder):
    return {"model.name": str(write_model(folder / "encoder")), "cluster.threads": 1}


@pytest.fixture(scope="module")
def decided(folder, log, settings):
    """The default comparison, and every text that the encoder read for it."""
    readings._kept.clear()
    with (
        patch.object(Classifier, "_read", autospec=True, side_effect=Classifier._read) as read,
        patch("sim.runtime.actors.local_rank", side_effect=AssertionError("it needs no rank")),
        patch("cluster.on_ray.connection.connect", side_effect=AssertionError("it needs no Ray")),
    ):
        comparison = sim.compare(None, settings, log=log, out=folder / "decided")
    return comparison, [ids for call in read.call_args_list for ids in call.args[2]]


def main(arguments):
    """Run a command in this process, and leave the process as it was."""
    with patch.dict(os.environ), patch("signal.signal"):
        return command_line.main(arguments)


def labels_from(model, texts):
    return [answer["label"] for answer in pipeline("text-classification", str(model))(list(texts))]


def test_by_default_it_ships_a_refitted_head_and_reads_each_text_once(decided):
    comparison, read = decided
    assert list(comparison.runs) == ["frozen", "refit", "refit@cautious", "guarded"]
    assert comparison.recommendation.strategy.startswith("refit")
    assert len(read) == len(set(read)) > 350
    ship = comparison.ship
    assert (UNSEEN["label"] == labels_from(ship.path / "model", UNSEEN["text"])).all()
    assert sim.Model(ship).answers(UNSEEN["text"]) == list(UNSEEN["label"])
    assert "trust_remote_code=True" in (ship.path / "model/README.md").read_text()
    assert not ship.config["cluster"]["local"], "a server that starts from it still gets Ray"


def test_a_starter_model_has_no_budget_and_a_classifier_of_ones_own_has(decided, log, settings):
    comparison, _ = decided
    own = {"model.name": comparison.runs["frozen"][0].base_model}
    budgets = [
        load_config(OfLog(log), settings | more).compare.budget for more in ({}, own, {"compare.budget": 1})
    ]
    assert budgets == [100, 3, 1]
    assert "No budget limits that" in (comparison.path / "report.html").read_text()


def test_reused_passes_still_count_towards_the_latency(decided):
    comparison, _ = decided
    run = comparison.runs["refit@cautious"][0]
    kept = next(iter(readings._kept.values()))
    least = min(reading.seconds for reading in kept.values())
    with patch.dict(
        kept, {ids: readings.Reading(r.logits, r.features, r.embedding, 1.0) for ids, r in kept.items()}
    ):
        slow = sim.simulate(
            run.path / "config.yaml", {"cluster.local": True}, out=comparison.path.parent / "slow"
        )
    assert least > 0 and slow.facts.latency_ms.median > 1000


def test_a_server_takes_up_the_comparisons_choice_and_any_of_its_versions_can_be_exported(
    decided, tmp_path, capfd
):
    comparison, _ = decided
    text, server = "parcel ba be bi", tmp_path / "server"
    with service(server, comparison.path, {"serve.new_labels": "accept"}) as caller:
        reply = caller.ask(text)
        caller.feedback(reply, answer="Urgent")
        assert (reply.text, caller.settle(), caller.ask(text).text) == ("NA", 1, "Urgent")
        for flags, label in (([], "Urgent"), (["--version", "0"], "NA")):  # While it runs.
            assert main(["export", str(server), "--out", str(tmp_path / label), *flags]) == 0
            assert labels_from(tmp_path / label, [text, "login ba"]) == [label, "0"]

    assert main(["export", str(comparison.path), "--out", str(tmp_path / "ship")]) == 0
    assert labels_from(tmp_path / "ship", [text]) == ["NA"]
    for arguments, cause in (
        ([server, "--version", 5, "--out", tmp_path / "new"], "no version 5. It keeps 0, 1"),
        ([comparison.path, "--version", 0, "--out", tmp_path / "new"], "only its final version"),
        ([tmp_path / "nowhere", "--out", tmp_path / "new"], "nowhere"),
        ([server, "--out", tmp_path / "ship"], "ship"),
    ):
        capfd.readouterr()
        assert main(["export", *map(str, arguments)]) == 2 and cause in capfd.readouterr().err
    assert not (tmp_path / "new").exists() and labels_from(tmp_path / "ship", [text]) == ["NA"]


def test_a_version_with_a_policy_is_exported_only_as_its_weights_and_only_if_asked(
    log, settings, tmp_path, capfd
):
    run = sim.simulate(
        None, settings | {"strategy": "guarded", "cluster.local": True}, log=log, out=tmp_path / "run"
    )
    with service(tmp_path / "server", run.path):
        pass
    for source in ("run", "server"):
        command = ["export", str(tmp_path / source), "--out", str(out := tmp_path / f"{source}-model")]
        assert main(command) == 2 and "--weights-only" in capfd.readouterr().err
        assert main([*command, "--weights-only"]) == 0
        assert labels_from(out, UNSEEN["text"]) == labels_from(run.base_model, UNSEEN["text"])


def test_the_weights_beneath_a_memory_are_those_with_the_head(decided, tmp_path):
    remembering = {"strategy": "memory", "params.memory.encoder": None}
    with service(tmp_path / "server", decided[0].path, remembering) as caller:
        caller.feedback(caller.ask("parcel ba"), answer="7")
        assert (caller.settle(), caller.ask("parcel ba").text) == (1, "7")
    assert main(["export", str(tmp_path / "server"), "--out", str(tmp_path / "model"), "--weights-only"]) == 0
    assert labels_from(tmp_path / "model", ["parcel ba"]) == ["NA"]


def test_a_default_row_that_the_data_cannot_support_is_left_out(decided, log, tmp_path):
    own = {"model.name": decided[0].runs["frozen"][0].base_model, "stream.first_part": 0, "stream.size": 160}
    comparison = sim.compare(None, own | {"compare.ship": False}, log=log, out=tmp_path / "out")
    assert list(comparison.runs) == ["frozen", "refit", "refit@cautious"]
    with pytest.raises(sim.InputError, match="needs calibration"):
        sim.compare(None, own, log=log, strategies=["guarded"], out=tmp_path / "named")


def test_upstream_texts_that_the_log_has_too_do_not_reach_the_head_that_way(log, settings):
    pools = assets_of(load_config(OfLog(log), settings | {"data.upstream": str(log)})).pools
    assert pools.memory and not pools.spare


def test_a_server_that_refits_replays_to_the_same_answers_through_crashes_and_restores(decided, tmp_path):
    status = random_life(
        tmp_path / "server", decided[0].ship, {"cluster.local": True}, TICKETS, seed=1, steps=40
    )
    assert status.activity.released >= 3
    assert_replays(tmp_path / "server", tmp_path / "replay")


def test_weights_beneath_a_head_are_not_trained_in_vain_but_the_shipped_model_can_be(decided, log, tmp_path):
    ship = decided[0].ship
    with (
        pytest.raises(sim.InputError, match=r"start a run with model\.name="),
        service(tmp_path / "server", ship.path, {"strategy": "er"}),
    ):
        pass
    more = {"model.name": str(ship.path / "model"), "strategy": "er", "cluster.local": True}
    tickets([*KNOWN, ""], 100).replace({"label": {"": "Weather"}}).to_csv(
        newer := tmp_path / "newer.csv", index=False
    )
    run = sim.simulate(
        None, more | {"update.head_lr": 0.5, "update.epochs": 6}, log=newer, out=tmp_path / "run"
    )
    assert run.facts.updates.steps and labels_from(run.path / "model", ["weather ba", "login be"]) == [
        "Weather",
        "0",
    ]


def test_a_run_that_began_with_other_defaults_goes_on_with_them(log, settings, tmp_path):
    earlier = {"strategy": "er", "pretrain.head_only": False, "stream.size": 5}
    saved = load_config(OfLog(log), settings | earlier).model_dump(mode="json")
    del saved["pretrain"]["head_only"]
    (tmp_path / "config.yaml").write_text(as_yaml(saved))
    again = load_config(OfLog(log), settings, [inherited_settings(tmp_path)])
    assert not changed_settings(saved, again) and not again.pretrain.head_only


def test_refit_needs_a_classifier():
    with pytest.raises(sim.InputError, match="'refit' is for classifiers"):
        load_config("demo", {"strategy": "refit"})


def test_all_of_the_upstream_data_that_no_pool_has_goes_into_the_head(log, settings, tmp_path):
    tickets(KNOWN, 200, seed=7).drop_duplicates("text").to_csv(seed := tmp_path / "seed.csv", index=False)
    more = {"data.upstream": str(seed), "cluster.local": True}
    run = sim.simulate(None, settings | more, log=log, out=tmp_path / "run")
    state = Snapshot.read(run.path / "strategy.safetensors")
    learned = set(state.decode(state.tree["parts"]["refit"]["keys"]))
    old = set(map(digest, pd.read_csv(seed)["text"]))
    held_out = set(map(digest, run.held_out.query("set != 'later'")["question"]))
    assert old - learned == old & held_out and len(held_out) > 40

    # The model to ship is tested on nothing, and leaves out only what a gate needs.
    whole = sim.simulate(None, settings | more | {"stream.part": "all"}, log=log, out=tmp_path / "whole")
    state = Snapshot.read(whole.path / "strategy.safetensors")
    calibration = set(map(digest, run.held_out.query("set == 'calibration'")["question"]))
    assert old - set(state.decode(state.tree["parts"]["refit"]["keys"])) == calibration
    assert whole.facts.final["ukr"] is None


class Ticking(Silent):
    """A clock on which each run takes a minute."""

    def __init__(self):
        self.runs = []

    def note(self, text):
        if text.startswith("["):
            self.runs.append(text.partition("] ")[2].partition(":")[0])

    def time(self):
        return 1000 + 60 * len(self.runs)


def timed(log, settings, out, minutes, rows, clock):
    plan = plan_comparison(
        OfLog(log), settings | {"compare.minutes": minutes, "compare.ship": False}, rows, None
    )
    with patch.object(experiments, "time", clock), patch("sim.workflows.experiment.base.time", clock):
        return run_comparison(plan, out, clock, started=clock.time())


def test_a_budget_goes_to_trials_of_which_the_best_becomes_a_row_and_none_is_run_twice(
    log, settings, tmp_path
):
    poor = settings | {"params.refit.cost": 0.05, "params.refit.ngram_weight": 0.3, "stream.size": 80}
    comparison = timed(log, poor, tmp_path / "out", 8, ["refit"], clock := Ticking())
    _, planned, tuned = comparison.runs
    assert clock.runs[:2] == ["frozen, seed 0", "refit, seed 0"] and len(clock.runs) == 8
    assert comparison.recommendation.strategy == tuned and tuned.startswith("refit@tuned-")
    served = {
        path.parent.name: sim.Run(path).facts.final["csr"]
        for path in comparison.path.glob("runs/*/*")
        if sim.Run(path).completed
    }
    assert served[tuned] == max(served.values()) > served[planned]

    # The saved config names the winner as any other row.
    saved = plan_comparison(comparison.path / "config.yaml", {}, None, None)
    assert saved.rows[-1].config.params == comparison.runs[tuned][0].config["params"]
    unlimited = sim.compare(
        None, poor | {"compare.ship": False}, log=log, strategies=["refit"], out=comparison.path
    )
    assert unlimited.recommendation.strategy == tuned
    timed(log, poor, tmp_path / "out", 3, ["refit"], again := Ticking())
    assert again.runs and len(set(again.runs) & set(clock.runs)) == 0


def test_rows_without_training_go_first_and_two_finish_however_short_the_budget(log, settings, tmp_path):
    local = settings | {"cluster.local": True}
    comparison = timed(log, local, tmp_path / "out", 0.01, ["finetune", "refit"], clock := Ticking())
    assert clock.runs == ["frozen, seed 0", "refit, seed 0"] and comparison.recommendation.strategy == "refit"
    assert "finetune has no completed run" in (comparison.path / "report.html").read_text()


def test_without_a_log_a_budget_goes_to_seeds_and_never_to_settings(tmp_path, folder):
    settings = write_scenario(tmp_path) | {
        "pretrain.head_only": True,
        "compare.minutes": 5.5,
        "compare.seeds": 1,
    }
    plan, clock = plan_comparison("demo", settings, ["frozen", "refit"], None), Ticking()
    with patch.object(experiments, "time", clock), patch("sim.workflows.experiment.base.time", clock):
        comparison = run_comparison(plan, tmp_path / "out", clock, started=clock.time())
    assert comparison.seeds == [0, 1, 2] and list(comparison.runs) == ["frozen", "refit"]


def test_ctrl_c_prints_the_answer_so_far_and_how_to_ship_it(log, settings, tmp_path, capfd):
    announce = experiments.FixedRows._announce

    def interrupting(self, job, result):
        announce(self, job, result)
        if job.name.startswith("refit"):
            raise KeyboardInterrupt

    typed = [f"{key}={value}" for key, value in settings.items()]
    with patch.object(experiments.FixedRows, "_announce", interrupting):
        status = main(
            ["compare", "--log", str(log), *typed, "cluster.local=true", "--out", str(tmp_path / "out")]
        )
    printed = capfd.readouterr().out
    assert status == 130 and "Update with refit." in printed and "stream.part=all" in printed
    assert "Update with refit." in (tmp_path / "out/report.html").read_text()


def test_a_budget_adds_the_rows_that_train_and_each_has_the_settings_that_matter_to_search(log, settings):
    plan = plan_comparison(OfLog(log), settings | {"compare.minutes": 10}, None, None)
    keys = {row.label: list(search.space_of(row).dimensions) for row in plan.rows}
    assert keys["frozen"] == keys["guarded"] == [] and keys["retrain"] == ["update.lr", "update.epochs"]
    assert "params.refit.cost" in keys["refit"] and "params.er.replay_size" in keys["er@all"]
    assert {row.label for row in plan.rows if row.config.trigger == "growth"} == {"retrain"}
