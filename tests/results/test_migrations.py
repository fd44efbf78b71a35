"""The feedback that waited in a checkpoint or a server of format 2 still waits."""

import shutil

import pytest
from pydantic import TypeAdapter

import sim
from sim.resolve.load import load_config
from sim.results.storage.changes import changed_settings, inherited_settings
from sim.results.storage.migrations import RAISED_IN_FORMAT_3, current_deployment, current_serve_settings
from sim.results.writer import write_config
from sim.runtime.deployment.schedule import Backlog
from tests.support.command import ROOT


def group(*errors, successes=()):
    def rows(numbers):
        return [{"inputs": [number], "targets": [], "answers": []} for number in numbers]

    return {"number": 1, "errors": rows(errors), "successes": rows(successes)}


def migrated(**backlog):
    found = TypeAdapter(Backlog).validate_python(current_deployment({"backlog": backlog}, 2)["backlog"])
    return [
        [(*entry.example.inputs, entry.is_error, entry.refusals) for entry in queue]
        for queue in (found.training, found.waiting)
    ]


def test_refused_and_decided_feedback_keeps_its_order_and_its_refusals():
    unreleased = [group(1), group(2, successes=[3])]
    assert migrated(**group(4), decided=None, unreleased=unreleased) == [
        [],
        [(1, True, 2), (2, True, 1), (3, False, 1), (4, True, 0)],
    ]
    assert migrated(**group(), decided=group(1, 2, successes=[3]), unreleased=unreleased) == [
        [(1, True, 1), (2, True, 0), (3, False, 0)],
        [],
    ]


def test_only_the_old_defaults_of_an_old_config_are_raised():
    settings = {"serve": {"keep_versions": 5}, "gate": {"retries": 1}}
    assert current_serve_settings(2, settings) == {
        "serve.keep_versions": RAISED_IN_FORMAT_3["serve.keep_versions"][1]
    }
    assert current_serve_settings(3, settings) == {}


@pytest.mark.parametrize("name", ["demo", "dialogue"])
def test_a_run_that_was_saved_with_the_old_defaults_goes_on_under_its_command(name, tmp_path):
    old = {key: values[0] for key, values in RAISED_IN_FORMAT_3.items()}
    write_config(tmp_path, saved := load_config(name, old))
    again = load_config(name, (), [inherited_settings(tmp_path)])
    assert changed_settings(saved.model_dump(mode="json"), again) == ""


@pytest.mark.parametrize(("episodes", "is_bound"), [([8], True), ([7], False), ([4, 8], False)])
def test_a_stored_run_whose_only_update_came_at_the_end_is_a_bound(episodes, is_bound, tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/format-2/run", tmp_path / "run")
    (run / "updates.jsonl").write_text("".join(f'{{"episode": {number}}}\n' for number in episodes))
    assert sim.load(run).facts.updates_once == is_bound
