"""What `serve` takes over from a run, and what it refuses before it starts."""

import shutil

import pytest

import sim
from sim.workflows.serve.settings import new_config, resumed_config, with_default_gate
from tests.support.service import service


def test_the_gate_is_on_unless_it_is_switched_off(run):
    config, needs_gate = new_config(run.path, None, [])
    assert needs_gate and (config.update.lag, config.start_from) == (1, str(run.path))
    assert [new_config(run.path, None, [key])[1] for key in ("gate.budget=null", "gate.nfr=9")] == [False] * 2
    assert [with_default_gate(config, {"upstream": [None] * n}).gate.budget for n in (500, 20)] == [5, 15]
    with pytest.raises(sim.InputError, match=r"gate\.budget=null"):
        with_default_gate(config, {})


def test_a_runs_own_gate_goes_on_measuring_from_f_0(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "gated")
    (copy / "config.yaml").write_text(
        (copy / "config.yaml").read_text().replace("budget: null", "budget: 20")
    )
    config, needs_gate = new_config(copy, None, [])
    assert (config.gate.budget, config.gate.reference, needs_gate) == (20, "base", False)
    floors = []
    for reference in ("base", "first"):
        with service(tmp_path / reference, copy, {"gate.reference": reference}) as caller:
            caller.feedback(caller.ask("weather ba"), answer="Urgent", by_admin=True)
            caller.settle()
            floors.append(caller.service._server._target._deployment._checks.gate._floors)
    assert "unanswerable" in floors[1].keys() - floors[0].keys()  # f_0 never abstains.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run": None}, "Give either RUN"),
        ({"config": "demo"}, "Give either RUN"),
        ({"run": "nowhere"}, "is not a run directory"),
        ({"settings": {"update.lag": 3}}, "update.lag is for simulations"),
        ({"settings": {"strategy": "offline"}}, "has no end"),
        ({"settings": {"serve.max_que": 3}}, "Did you mean 'serve.max_queue'"),
        ({"run": None, "config": "dialogue"}, "serves no queries"),
        ({"resume": True, "out": None}, "--resume needs --out"),
        ({"port": 70000}, "Cannot listen"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(arguments, message, run, tmp_path):
    with pytest.raises(sim.InputError, match=message):
        sim.serve(**{"run": run, "out": tmp_path / "server"} | arguments)
    assert not list(tmp_path.iterdir())


def test_no_folder_is_overwritten(run, tmp_path):
    with service(tmp_path / "server", run.path):
        pass
    for out, resume, message in [
        (tmp_path / "server", False, "Add --resume"),
        (run.path, False, "never overwritten"),
        (run.path, True, "not the folder of a server"),
    ]:
        with pytest.raises(sim.InputError, match=message):
            sim.serve(run, out=out, resume=resume)
    with pytest.raises(sim.InputError, match=r"update\.optimizer was 'adamw', and is now 'sgd'"):
        resumed_config(tmp_path / "server", run.path, ["update.optimizer=sgd"])
    assert resumed_config(tmp_path / "server", run.path, ["serve.max_queue=3"]).serve.max_queue == 3


def test_equal_keys_are_refused(run, monkeypatch):
    for name in ("EVOLVESIM_API_KEY", "EVOLVESIM_ADMIN_KEY"):
        monkeypatch.setenv(name, "same")
    with pytest.raises(sim.InputError, match="are the same"):
        sim.serve(run)


def test_a_simulation_goes_on_from_a_run_and_says_what_it_does_not_take_over(run, tmp_path):
    changes = {
        "start_from": str(run.path),
        "strategy": "er+l2",
        "params.er.buffer_size": 9,
        "stream.episodes": 1,
    }
    later = sim.simulate(run.path / "config.yaml", changes, out=tmp_path / "later")
    assert list(later.held_out["initial_prediction"]) == list(run.held_out["prediction"])
    warnings = " ".join(later.summary["warnings"])
    assert "no state of 'l2'" in warnings and "params.er.buffer_size was 1024" in warnings
    with pytest.raises(sim.InputError, match="Cannot go on from"):
        sim.simulate(run.path / "config.yaml", changes | {"data.split_seed": 1}, out=tmp_path / "other")


@pytest.mark.parametrize(
    "first", [{"strategy": "guarded"}, {"strategy": "er", "model.lora.rank": 2}], ids=str
)
def test_going_on_frozen_changes_no_answer_of_the_run_or_its_export(first, settings, tmp_path):
    runs = [sim.simulate(None, settings | first | {"stream.episodes": 3}, out=tmp_path / "0")]
    for number in (1, 2):
        changes = {"start_from": str(runs[-1].path), "strategy": "frozen", "stream.episodes": 1}
        runs.append(sim.simulate(runs[0].path / "config.yaml", changes, out=tmp_path / str(number)))
    tested, model = runs[0].held_out, sim.Model(runs[2])
    assert list(tested["prediction"]) != list(tested["initial_prediction"])
    assert (
        list(runs[2].held_out["prediction"])
        == list(tested["prediction"])
        == list(map(model.answer, tested["question"]))
    )
    assert runs[2].summary["updates"]["released"] == 0


def test_a_strategy_that_needs_f_0s_weights_cannot_go_on_from_trained_ones(run, tmp_path):
    with pytest.raises(sim.InputError, match="'grace' works on f_0's own weights"):
        sim.serve(run, {"strategy": "grace"}, port=0, out=tmp_path / "server")
